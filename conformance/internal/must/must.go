// Package must lets a script of many steps end at the first one that fails, as testing.T lets a test.
// It is for the demo's scenarios, the bench and sanity, which can only give up when a step fails.
// The steps must run in the goroutine that called [Run].
package must

import "fmt"

// failure is the panic that ends a script.
type failure struct{ error }

// Run runs a script, and returns the error of the step that ended it.
func Run(script func()) (err error) {
	defer func() {
		switch reason := recover().(type) {
		case nil:
		case failure:
			err = reason.error
		default:
			panic(reason)
		}
	}()
	script()
	return nil
}

// Do ends the script if a step has failed.
func Do(err error) {
	if err != nil {
		panic(failure{err})
	}
}

// Get is [Do] for a step that has a result.
func Get[T any](result T, err error) T {
	Do(err)
	return result
}

// Be ends the script unless ok. The message says what happened instead, and is read by [fmt.Errorf].
func Be(ok bool, format string, args ...any) {
	if !ok {
		Do(fmt.Errorf(format, args...))
	}
}
