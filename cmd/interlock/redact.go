package main

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
)

const hidden = "***"

var (
	// passwordInURL also matches in an address that was typed in the wrong place.
	passwordInURL = regexp.MustCompile(`(://)[^"]*(@)|(password=)[^&"\s]*`)
	// repeatedLogin matches how Redis answers a login if it lacks the command. It repeats the arguments,
	// and cuts them at 128 bytes, which may be in the middle of the password.
	repeatedLogin = regexp.MustCompile(`(?i)(unknown command .?(?:auth|hello).?), with args beginning with:.*`)
)

// passwords has each password that was given to go-redis, in every form in which an error may repeat it.
// It is written only while connecting.
var passwords []string

// rememberPassword has redact hide a password from now on.
func rememberPassword(password string) {
	quoted := strconv.Quote(password)
	forms := []string{
		password,
		quoted[1 : len(quoted)-1], // go-redis quotes a reply that it cannot parse.
		strings.NewReplacer("\r", " ", "\n", " ").Replace(password), // An error reply is one line.
	}
	for _, form := range forms {
		if form != "" && !slices.Contains(passwords, form) {
			passwords = append(passwords, form)
		}
	}
}

// redact removes the passwords from the text of an error. A server or a proxy may repeat the
// arguments of a login in words of its own, so the passwords themselves are searched for too.
func redact(text string) string {
	text = repeatedLogin.ReplaceAllString(text, "$1")
	var out strings.Builder
	for i := 0; i < len(text); {
		longest := 0
		for _, password := range passwords {
			longest = max(longest, passwordLength(text, i, password))
		}
		if longest > 0 {
			out.WriteString(hidden)
			i += longest
		} else {
			out.WriteByte(text[i])
			i++
		}
	}
	return redactURLs(out.String())
}

// passwordLength returns how many bytes of a password stand at text[start:], or 0 if they are only there by chance.
func passwordLength(text string, start int, password string) int {
	const unlikelyByChance = 6
	n := 0
	for n < len(password) && start+n < len(text) && text[start+n] == password[n] {
		n++
	}
	end := start + n
	switch {
	case n == len(password) && n >= unlikelyByChance:
		return n
	case n == len(password) && !isWordAt(text, start-1) && !isWordAt(text, end):
		// Hiding the password "e" inside every word would ruin the message, and give the password away.
		return n
	case n >= unlikelyByChance && isCutAt(text, end):
		return n
	}
	return 0
}

var wordCharacter = regexp.MustCompile(`\w`)

func isWordAt(text string, i int) bool {
	return i >= 0 && i < len(text) && wordCharacter.MatchString(text[i:i+1])
}

// isCutAt reports whether a server may have cut an argument at this position.
func isCutAt(text string, i int) bool {
	return i == len(text) || strings.IndexByte("'\"`.)]\n", text[i]) >= 0
}

func redactURLs(text string) string { return passwordInURL.ReplaceAllString(text, "$1$3"+hidden+"$2") }

// redactAddress also finds the password of an address without a scheme.
func redactAddress(address string) string {
	if strings.Contains(address, "@") && !strings.Contains(address, "://") {
		address = "redis://" + address
	}
	return redactURLs(address)
}
