package sidecar

import "github.com/csiward/csiward/deploy/internal/yamledit"

// emptySpelling returns how the annotations in metadata are written, if as {} or as a null.
func emptySpelling(metadata *yamledit.Node) *string {
	switch annotations := metadata.Get("annotations"); {
	case annotations == nil || len(annotations.Children) > 0:
		return nil
	case annotations.Is(yamledit.Mapping):
		return new("{}")
	default:
		return new(annotations.Value)
	}
}

func annotate(metadata *yamledit.Node, key, value string) {
	annotations := metadata.Get("annotations")
	if !annotations.Is(yamledit.Mapping) {
		annotations = metadata.Set("annotations", &yamledit.Node{Kind: yamledit.Mapping})
	}
	annotations.Set(key, yamledit.String(value))
}

// unannotate undoes annotate. was is what emptySpelling returned before that.
func unannotate(metadata *yamledit.Node, key string, was *string) {
	annotations := metadata.Get("annotations")
	if annotations.Get(key) == nil {
		return
	}
	annotations.Remove(annotations.Get(key))
	switch {
	case len(annotations.Children) > 0:
	case was == nil:
		metadata.Remove(annotations)
	case yamledit.SpellsNull(*was):
		annotations.Become(yamledit.Null(*was))
	}
}
