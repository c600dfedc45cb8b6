package rules

import (
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/ast"
	"cel.dev/cel-go/common/operators"
	"cel.dev/cel-go/common/types"

	"github.com/csiward/csiward/broker/internal/config"
	"github.com/csiward/csiward/broker/internal/csi/method"
	"github.com/csiward/csiward/plugins/policy"
)

// abiField is a field of the ABI that only some events have.
type abiField struct {
	// fact fills it in; 0 if none of its own does.
	fact policy.Fact
	calls
	// after is the only moment that has it, unless it is before the call.
	after config.After
}

// calls are some methods, and their description.
type calls struct {
	words string
	has   func(*method.Method) bool
}

func only(names ...string) calls {
	return calls{strings.Join(names, " and "), func(m *method.Method) bool { return slices.Contains(names, m.Name) }}
}

// These can be unknown for a while. Each is then an error under its name with known before it.
const (
	volumeField   = "Facts.persistent_volume"
	reportedField = "Reported.node_ids"
	known         = "@known:"
)

var abiFields = func() map[string]abiField {
	every := calls{has: func(*method.Method) bool { return true }}
	ofVolume := calls{"calls that have a volume ID", func(m *method.Method) bool { return m.Has("volume_id", "source_volume_id") }}
	setsUp := calls{"a stage, a publish and an attach", (*method.Method).SetsUp}
	staged := calls{"node calls that have a staging path", func(m *method.Method) bool { return m.Has("staging_target_path") || m.Subject == method.Publish }}
	return map[string]abiField{
		"Facts.past": {fact: policy.Fact_PAST, calls: calls{"a stage, a publish, an attach and their opposites", func(m *method.Method) bool { return m.Subject != "" }}},
		"Facts.target": {fact: policy.Fact_MOUNTS, calls: calls{"node calls that have a target path", func(m *method.Method) bool {
			return m.Has("target_path", "volume_path", "volume_publish_path")
		}}},
		"Facts.staging":        {fact: policy.Fact_MOUNTS, calls: staged},
		"Facts.stage":          {fact: policy.Fact_MOUNTS, calls: staged},
		"Facts.live_publishes": {fact: policy.Fact_MOUNTS, calls: staged},
		"Facts.attachments": {fact: policy.Fact_ATTACHMENTS, calls: calls{"ListVolumes and " + ofVolume.words, func(m *method.Method) bool {
			return ofVolume.has(m) || m.Name == policy.ListVolumes || m.Name == policy.ControllerGetCapabilities
		}}},
		"Facts.reported":          {fact: policy.Fact_REPORTED_ATTACHMENT, calls: ofVolume},
		volumeField:               {fact: policy.Fact_PERSISTENT_VOLUME, calls: ofVolume},
		"Facts.request_json":      {fact: policy.Fact_MESSAGES, calls: every},
		"Facts.reply_json":        {policy.Fact_MESSAGES, every, config.AfterSuccess},
		"Facts.notes":             {fact: policy.Fact_NOTES},
		"Facts.deaths":            {fact: policy.Fact_DEATHS, calls: every},
		"Facts.disk":              {fact: policy.Fact_DISK, calls: only(policy.NodeStageVolume, policy.NodePublishVolume, policy.NodeExpandVolume)},
		"Facts.finding":           {fact: policy.Fact_FINDING, calls: only(policy.NodeGetVolumeStats, policy.NodeGetVolumeHealth)},
		"Mount.health":            {fact: policy.Fact_STALENESS, calls: calls{"calls that change state", (*method.Method).Changes}},
		"Past.leftover":           {calls: setsUp},
		"Past.leftover_in_memory": {calls: setsUp},
		"Past.undo_allowed":       {calls: setsUp},
		"Past.last_error":         {calls: setsUp},
		"Past.undos":              {calls: setsUp},
		reportedField:             {calls: every},
		"Attachments.former_node": {calls: only(policy.ControllerUnpublishVolume)},
		"Outcome.nodes":           {calls: only(policy.ControllerUnpublishVolume)},
		"Outcome.reply":           {calls: every, after: config.AfterSuccess},
		"Reply.capabilities": {calls: only(policy.GetPluginCapabilities, policy.ControllerGetCapabilities,
			policy.GroupControllerGetCapabilities, policy.NodeGetCapabilities)},
		"Reply.node_id":              {calls: only(policy.NodeGetInfo)},
		"Reply.max_volumes_per_node": {calls: only(policy.NodeGetInfo)},
		"Reply.volume_id":            {calls: only(policy.CreateVolume)},
		"Reply.publish_context":      {calls: only(policy.ControllerPublishVolume)},
		"Reply.topology":             {fact: policy.Fact_TOPOLOGY, calls: only(policy.NodeGetInfo, policy.CreateVolume)},
	}
}()

// selectedField returns the key in abiFields of what e selects; "" if there is none.
func selectedField(checked *ast.AST, e ast.Expr) string {
	operand, field, ok := selection(e)
	if !ok {
		return ""
	}
	owner := checked.GetType(operand.ID())
	if owner.TypeName() == types.OptionalType.TypeName() {
		owner = owner.Parameters()[0]
	}
	if name := strings.TrimPrefix(owner.TypeName(), "policy.") + "." + field; abiFields[name].fact != 0 || abiFields[name].has != nil {
		return name
	}
	return ""
}

// neverSet says why the field would read as empty whenever the rule runs; "" if it would not.
func neverSet(name string, rule *config.Rule) string {
	field, shown := abiFields[name], strings.Replace(name, "Facts.", "facts.", 1)
	if shown == name {
		_, shown, _ = strings.Cut(name, ".")
	}
	switch {
	case field.fact == policy.Fact_NOTES:
		return "rules keep no notes; write a module for that"
	case field.after != config.BeforeCall && field.after != rule.After:
		return fmt.Sprintf("%s is set only in a rule with after: %s", shown, field.after)
	case !slices.ContainsFunc(rule.Methods, func(name string) bool { return field.has(method.Find(name)) }):
		return fmt.Sprintf("%s is set only for %s, so here it would always be empty; remove it, or change the rule's methods", shown, field.words)
	}
	return ""
}

func isFacts(t *cel.Type) bool { return t.IsExactType(abiType[policy.Facts]()) }

func needsMounts(facts []policy.Fact) bool {
	return slices.Contains(facts, policy.Fact_MOUNTS) || slices.Contains(facts, policy.Fact_DISK) || slices.Contains(facts, policy.Fact_FINDING)
}

// selection returns the parts of a.b or a.?b.
func selection(e ast.Expr) (operand ast.Expr, field string, ok bool) {
	switch {
	case e.Kind() == ast.SelectKind:
		return e.AsSelect().Operand(), e.AsSelect().FieldName(), true
	case e.Kind() == ast.CallKind && e.AsCall().FunctionName() == operators.OptSelect:
		field, ok = textLiteral(e.AsCall().Args()[1])
		return e.AsCall().Args()[0], field, ok
	}
	return nil, "", false
}

func textLiteral(e ast.Expr) (string, bool) {
	text, ok := e.AsLiteral().(types.String)
	return string(text), ok
}

// The ABI's messages are plain Go structs without descriptors, so CEL reads
// them by reflection. A field that is added to them is seen with no work here.

func abiType[T any]() *cel.Type { return cel.ObjectType(reflect.TypeFor[T]().String()) }

// abiDeclarations declares the messages that an expression can reach, and their
// enums' values as constants, such as Code.NOT_FOUND.
func abiDeclarations() []cel.EnvOption {
	names := types.ParseStructField(protoName)
	options := []cel.EnvOption{cel.Types(
		cel.NativeTypeFor[policy.Facts](names), cel.NativeTypeFor[policy.Outcome](names), cel.NativeTypeFor[policy.Driver](names),
	)}
	seen := map[reflect.Type]bool{}
	var visit func(reflect.Type)
	visit = func(t reflect.Type) {
		if seen[t] {
			return
		}
		seen[t] = true
		switch t.Kind() { //nolint:exhaustive // other kinds hold nothing to declare
		case reflect.Pointer, reflect.Slice, reflect.Map:
			visit(t.Elem())
		case reflect.Struct:
			for field := range t.Fields() {
				visit(field.Type)
			}
		case reflect.Int32:
			options = append(options, enumConstants(t)...)
		}
	}
	for _, root := range []reflect.Type{
		reflect.TypeFor[policy.Facts](), reflect.TypeFor[policy.Outcome](), reflect.TypeFor[policy.Driver](), reflect.TypeFor[policy.AccessMode](),
	} {
		visit(root)
	}
	return options
}

// enumConstants relies on the ABI's enums counting from 0 without gaps.
func enumConstants(t reflect.Type) (constants []cel.EnvOption) {
	for number := 0; ; number++ {
		value, isEnum := reflect.TypeAssert[fmt.Stringer](reflect.ValueOf(number).Convert(t))
		if !isEnum || value.String() == strconv.Itoa(number) {
			return constants
		}
		constants = append(constants, cel.Constant(t.Name()+"."+value.String(), cel.IntType, types.Int(number)))
	}
}

// protoName returns the field's name in policy.proto.
func protoName(field reflect.StructField) string {
	_, name, _ := strings.Cut(field.Tag.Get("protobuf"), "name=")
	name, _, _ = strings.Cut(name, ",")
	return name
}
