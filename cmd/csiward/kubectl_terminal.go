package main

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/csiward/csiward/internal/printable"
)

// progressOn keeps a count on one line of a terminal, and clears it at the end. It is nil for anything else.
func progressOn(w io.Writer) func(done, total int) {
	if file, ok := w.(*os.File); !ok || !isTerminal(file) || os.Getenv("TERM") == "dumb" {
		return nil
	}
	return func(done, total int) {
		line := "\r\x1b[K"
		if done < total {
			line += fmt.Sprintf("Asking the brokers: %d of %d", done, total)
		}
		_, _ = io.WriteString(w, line)
	}
}

func isTerminal(file *os.File) bool { return term.IsTerminal(int(file.Fd())) } //nolint:gosec // a descriptor fits

// confirmation has the user type the number of brokers, which cannot be done without reading the question.
func confirmation(cmd *cobra.Command, yes bool) func(string, int) error {
	return func(question string, brokers int) error {
		question = printable.Line(question)
		switch {
		case yes:
			return nil
		case !isTerminal(os.Stdin):
			return fmt.Errorf("nothing changed. %s There is no terminal to ask on, so add --yes if you mean it", question)
		}
		cmd.PrintErrf("%s\nType the number of brokers to go on: ", question)
		typed := make(chan string, 1)
		go func() {
			line, _ := bufio.NewReader(os.Stdin).ReadString('\n')
			typed <- strings.TrimSpace(line)
		}()
		select {
		case answer := <-typed:
			if answer == strconv.Itoa(brokers) {
				return nil
			}
		case <-cmd.Context().Done():
		}
		return errors.New("not confirmed, so nothing changed")
	}
}
