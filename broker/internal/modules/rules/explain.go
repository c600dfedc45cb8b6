package rules

import (
	"slices"
	"strings"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/ast"
	"cel.dev/cel-go/parser"

	"github.com/csiward/csiward/broker/internal/config/yamldoc"
)

// explain adds the likely fix to one of CEL's errors.
func (c *compiler) explain(env *cel.Env, text string, e *cel.Error) string {
	message, _, _ := strings.Cut(e.Message, " (in container")
	undeclared, _ := strings.CutPrefix(message, "undeclared reference to ")
	switch name := strings.Trim(undeclared, "'"); {
	case c.list.Variables[name] != nil:
		return message + "; write " + variablePrefix + name
	case message == "undeclared reference to 'reply'":
		return "there is a reply only in a rule with after: success"
	case message == "undeclared reference to 'outcome'":
		return "there is an outcome only in a rule with after: success or after: failure"
	case message == "undeclared reference to 'variables'":
		return "name one variable, as in variables.NAME"
	case strings.HasPrefix(message, "undefined field"):
		if owner, field, valid := fieldsAt(env, text, e.ExprID); valid != nil {
			return yamldoc.Unknown("for "+c.method.Name+", "+owner+" has no field", field, valid)
		}
		return "for " + c.method.Name + ", " + message
	case strings.HasSuffix(message, "'(int, string)'"), strings.HasSuffix(message, "'(string, int)'"), strings.HasSuffix(message, "'(int, list(string))'"):
		return message + `; write a size as quantity("1Ti"), an enum's value as Code.NOT_FOUND, and a number's text as string(…)`
	}
	return message
}

func explainSyntax(e *cel.Error) string {
	if strings.Contains(e.Message, `\`) && (strings.Contains(e.Message, "token recognition") || strings.Contains(e.Message, "escape")) {
		return e.Message + `; write a pattern with backslashes as a raw string, as in r"\d+"`
	}
	return e.Message
}

// fieldsAt finds the selection with this ID, and the fields that its operand has.
func fieldsAt(env *cel.Env, text string, id int64) (owner, field string, valid []string) {
	parsed, _ := env.Parse(text) // it has been parsed before
	found := ast.MatchDescendants(ast.NavigateAST(parsed.NativeRep()), func(e ast.NavigableExpr) bool { return e.ID() == id })
	if len(found) == 0 {
		return "", "", nil
	}
	operand, field, ok := selection(found[0])
	if !ok {
		return "", "", nil
	}
	// A failed check gives no types, so the operand is checked alone. That fails inside a loop.
	owner, _ = parser.Unparse(operand, parsed.NativeRep().SourceInfo())
	if checked, issues := env.Compile(owner); issues.Err() == nil {
		valid, _ = env.CELTypeProvider().FindStructFieldNames(checked.OutputType().TypeName())
	}
	return owner, field, slices.Sorted(slices.Values(valid))
}

func wrongType(got, want *cel.Type) string {
	message := "the expression gives " + cel.FormatCELType(got) + ", and " + cel.FormatCELType(want) + " is needed here"
	switch want {
	case cel.StringType:
		return message + "; wrap it in string(…)"
	case cel.BoolType:
		return message + "; compare it with something"
	}
	return message
}
