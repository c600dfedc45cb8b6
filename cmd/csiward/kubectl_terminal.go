package main

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/csiward/csiward/broker"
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

// completionTimeout keeps a cluster that does not answer from hanging the shell.
const completionTimeout = 5 * time.Second

func addCompletion(root *cobra.Command, fleet *broker.Fleet) {
	for flag, resource := range map[string]string{
		"context": "contexts", "namespace": "namespaces", "broker-namespace": "namespaces", "node": "nodes", "driver": "csidrivers",
	} {
		_ = root.RegisterFlagCompletionFunc(flag, func(cmd *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
			return startingWith(typed, "", names(cmd, *fleet, resource)), cobra.ShellCompDirectiveNoFileComp
		})
	}
	for _, cmd := range root.Commands() {
		_ = cmd.RegisterFlagCompletionFunc("output", cobra.FixedCompletions([]string{"text", "json"}, cobra.ShellCompDirectiveNoFileComp))
		if cmd.ValidArgsFunction == nil {
			cmd.ValidArgsFunction = cobra.NoFileCompletions
		}
	}
}

// completeSubject completes the command's first argument from words, if it has any, and then a pod, a claim or a PersistentVolume.
func completeSubject(fleet *broker.Fleet, words ...string) cobra.CompletionFunc {
	position := min(1, len(words))
	return func(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
		kinds := []string{"pod", "pvc", "pv"}
		switch kind, _, hasSlash := strings.Cut(typed, "/"); {
		case len(args) < position:
			return startingWith(typed, "", words), cobra.ShellCompDirectiveNoFileComp
		case len(args) > position, hasSlash && !slices.Contains(kinds, kind):
			return nil, cobra.ShellCompDirectiveNoFileComp
		case hasSlash:
			return startingWith(typed, kind+"/", names(cmd, *fleet, kind)), cobra.ShellCompDirectiveNoFileComp
		default:
			return startingWith(typed, "", []string{"pod/", "pvc/", "pv/"}), cobra.ShellCompDirectiveNoFileComp | cobra.ShellCompDirectiveNoSpace
		}
	}
}

// names drops any error, for which a shell has no place.
func names(cmd *cobra.Command, fleet broker.Fleet, resource string) []string {
	fleet.Timeout = completionTimeout
	found, _ := fleet.Names(cmd.Context(), resource)
	return found
}

func startingWith(typed, prefix string, words []string) (matches []string) {
	for _, word := range words {
		if strings.HasPrefix(prefix+word, typed) {
			matches = append(matches, prefix+word)
		}
	}
	return matches
}
