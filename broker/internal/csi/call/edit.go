package call

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/csiward/csiward/plugins/policy"
)

// Edited returns the request with the edits applied to the original message,
// so that unknown fields survive. With no edits it is the caller's own bytes.
func (c *Call) Edited(e *policy.Edits) []byte {
	if e.SizeVT() == 0 {
		return c.Body
	}
	original := c.original()
	message := original.ProtoReflect()
	fields := message.Descriptor().Fields()
	if field := fields.ByName("readonly"); field != nil && e.Readonly {
		message.Set(field, protoreflect.ValueOfBool(true))
	}
	if field := fields.ByName("node_id"); field != nil && e.NodeId != "" {
		message.Set(field, protoreflect.ValueOfString(e.NodeId))
	}
	setKeys(message, fields.ByName("volume_context"), e.VolumeContext)
	setKeys(message, fields.ByName("publish_context"), e.PublishContext)
	setKeys(message, fields.ByName("parameters"), e.Parameters)
	for _, capability := range capabilities(original) {
		if mount := capability.GetMount(); mount != nil {
			mount.MountFlags = editFlags(mount.MountFlags, e)
		}
	}
	return encode(original)
}

func setKeys(message protoreflect.Message, field protoreflect.FieldDescriptor, entries map[string]string) {
	if field == nil {
		return
	}
	for key, value := range entries {
		message.Mutable(field).Map().Set(protoreflect.ValueOfString(key).MapKey(), protoreflect.ValueOfString(value))
	}
}

func editFlags(entries []string, e *policy.Edits) []string {
	var edited []string
	for _, entry := range entries {
		flags := policy.SplitFlags([]string{entry})
		kept := slices.DeleteFunc(slices.Clone(flags), func(flag string) bool { return removes(e.RemoveMountFlags, flag) })
		switch {
		case len(kept) == len(flags):
			edited = append(edited, entry) // untouched, byte for byte
		case len(kept) > 0:
			edited = append(edited, strings.Join(kept, ","))
		}
	}
	for _, flag := range e.AddMountFlags {
		// A flag is added as an entry of its own even if a longer entry holds
		// it: mount-utils spares a disk from mkfs only for an entry that is
		// exactly "ro". And the last of ro and rw is the one that counts.
		at := slices.Index(edited, flag)
		if at < 0 || flag == "ro" && slices.Contains(policy.SplitFlags(edited[at:]), "rw") {
			edited = append(edited, flag)
		}
	}
	return edited
}

func removes(removals []string, flag string) bool {
	name, _, _ := strings.Cut(flag, "=")
	return slices.Contains(removals, flag) || slices.Contains(removals, name)
}

// Merge returns the edits of both. Where they disagree the later one wins.
func Merge(earlier, later *policy.Edits) *policy.Edits {
	if later.SizeVT() == 0 {
		return earlier
	}
	added := slices.DeleteFunc(slices.Clone(earlier.GetAddMountFlags()), func(flag string) bool {
		return removes(later.RemoveMountFlags, flag)
	})
	return &policy.Edits{
		Readonly:         earlier.GetReadonly() || later.Readonly,
		AddMountFlags:    union(added, later.AddMountFlags),
		RemoveMountFlags: union(earlier.GetRemoveMountFlags(), later.RemoveMountFlags),
		VolumeContext:    overlay(earlier.GetVolumeContext(), later.VolumeContext),
		PublishContext:   overlay(earlier.GetPublishContext(), later.PublishContext),
		Parameters:       overlay(earlier.GetParameters(), later.Parameters),
		NodeId:           cmp.Or(later.NodeId, earlier.GetNodeId()),
	}
}

func union(a, b []string) []string {
	all := slices.Clone(a)
	for _, s := range b {
		if !slices.Contains(all, s) {
			all = append(all, s)
		}
	}
	return all
}

func overlay(under, over map[string]string) map[string]string {
	if len(over) == 0 {
		return under
	}
	both := make(map[string]string, len(under)+len(over))
	maps.Copy(both, under)
	maps.Copy(both, over)
	return both
}
