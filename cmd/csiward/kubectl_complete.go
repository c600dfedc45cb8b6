package main

import (
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/csiward/csiward/broker"
)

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
