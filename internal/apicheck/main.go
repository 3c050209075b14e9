// Command apicheck compares a package's exported API with a recorded list.
//
//	apicheck FILE PACKAGE...
//
// A line that is gone is an incompatible change. A line that is new must be added
// to the file, with -add, and then stays permanently.
package main

import (
	"bytes"
	"flag"
	"fmt"
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"log"
	"os"
	"os/exec"
	"slices"
	"strings"
)

func main() {
	add := flag.Bool("add", false, "record new API")
	flag.Parse()
	log.SetFlags(0)
	if flag.NArg() < 2 {
		log.Fatal("usage: apicheck [-add] FILE PACKAGE...")
	}
	text, err := os.ReadFile(flag.Arg(0))
	if err != nil {
		log.Fatal(err)
	}
	var current []string
	for _, path := range flag.Args()[1:] {
		pkg, err := importer.ForCompiler(token.NewFileSet(), "gc", exportData).Import(path)
		if err != nil {
			log.Fatal(err)
		}
		current = append(current, features(pkg)...)
	}
	slices.Sort(current)

	recorded := strings.FieldsFunc(string(text), func(r rune) bool { return r == '\n' })
	if gone := missing(recorded, current); gone != "" {
		log.Fatalf("incompatible change; these are gone:\n%s", gone)
	}
	if added := missing(current, recorded); added != "" && !*add {
		log.Fatalf("new API; record it with -add if it is to stay for good:\n%s", added)
	} else if added != "" {
		if err := os.WriteFile(flag.Arg(0), []byte(strings.Join(current, "\n")+"\n"), 0o644); err != nil {
			log.Fatal(err)
		}
	}
}

func missing(wanted, from []string) string {
	return strings.Join(slices.DeleteFunc(slices.Clone(wanted), func(line string) bool { return slices.Contains(from, line) }), "\n")
}

func exportData(path string) (io.ReadCloser, error) {
	cmd := exec.Command("go", "list", "-export", "-f", "{{.Export}}", path)
	cmd.Stderr = os.Stderr
	file, err := cmd.Output()
	if err != nil {
		return nil, err
	}
	return os.Open(string(bytes.TrimSpace(file)))
}

// features has a line for each thing that a program can rely on.
func features(pkg *types.Package) (lines []string) {
	for _, name := range pkg.Scope().Names() {
		if object := pkg.Scope().Lookup(name); object.Exported() {
			for _, feature := range describe(object) {
				lines = append(lines, pkg.Name()+"."+name+feature)
			}
		}
	}
	return lines
}

func describe(object types.Object) []string {
	switch object := object.(type) {
	case *types.Const:
		return []string{fmt.Sprintf(" const %s = %s", typeString(object.Type()), object.Val().ExactString())}
	case *types.Var:
		return []string{" var " + typeString(object.Type())}
	case *types.Func:
		return []string{" " + typeString(object.Type())}
	}
	var lines []string
	switch t := object.Type().Underlying().(type) {
	case *types.Struct:
		lines = append(lines, " struct")
		for i := range t.NumFields() {
			if field := t.Field(i); field.Exported() {
				lines = append(lines, strings.TrimRight(fmt.Sprintf(".%s field %s %s", field.Name(), typeString(field.Type()), t.Tag(i)), " "))
			}
		}
	case *types.Interface:
		// An interface that users can implement may not gain methods.
		if slices.ContainsFunc(slices.Collect(t.Methods()), func(m *types.Func) bool { return !m.Exported() }) {
			lines = append(lines, " sealed interface")
		} else {
			lines = append(lines, fmt.Sprintf(" interface of %d methods", t.NumMethods()))
		}
	default:
		lines = append(lines, " type "+typeString(t))
	}
	for receiver, t := range map[string]types.Type{"value": object.Type(), "pointer": types.NewPointer(object.Type())} {
		for method := range types.NewMethodSet(t).Methods() {
			if method.Obj().Exported() {
				lines = append(lines, fmt.Sprintf(".%s %s method %s", method.Obj().Name(), receiver, typeString(method.Type())))
			}
		}
	}
	return lines
}

// typeString formats a type without the names of a function's parameters, which may change.
func typeString(t types.Type) string {
	signature, ok := t.(*types.Signature)
	if !ok {
		return types.TypeString(t, (*types.Package).Name)
	}
	list := func(tuple *types.Tuple) string {
		var names []string
		for v := range tuple.Variables() {
			names = append(names, typeString(v.Type()))
		}
		return strings.Join(names, ", ")
	}
	return fmt.Sprintf("func(%s%s) (%s)", list(signature.Params()), map[bool]string{true: "..."}[signature.Variadic()], list(signature.Results()))
}
