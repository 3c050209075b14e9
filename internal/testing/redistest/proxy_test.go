package redistest

import (
	"io"
	"net"
	"testing"
)

// One read may contain both a message and a subscription's confirmation. The subscriber needs the confirmation.
func TestLoseMessagesKeepsOtherRepliesInTheSameRead(t *testing.T) {
	const (
		confirmation = ">3\r\n$9\r\nsubscribe\r\n$1\r\nc\r\n:1\r\n"
		message      = ">3\r\n$7\r\nmessage\r\n$1\r\nc\r\n$4\r\ntext\r\n"
	)
	near, far := net.Pipe()
	p := NewProxy(t, func() (net.Conn, error) { return near, nil })
	p.LoseMessages(true)
	client, err := p.Connect()
	if err != nil {
		t.Fatal(err)
	}
	go func() {
		_, _ = io.WriteString(far, message+confirmation+message)
		_ = far.Close()
	}()
	if got, _ := io.ReadAll(client); string(got) != confirmation {
		t.Fatalf("got %q", got)
	}
}
