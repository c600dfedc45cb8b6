//go:build wasip1

package module

import (
	"os"
	"unsafe"
)

//go:wasmimport csiward read_input
func readInput(buffer *byte, size uint32)

//go:wasmimport csiward write_output
func writeOutput(buffer *byte, size uint32)

//go:wasmimport csiward log
func logLine(line string)

//go:wasmexport csiward_abi_v1
func abiMarker() {}

//go:wasmexport configure
func configure(size uint32) {
	answer(registered.configure(input(size), func(line string) { logLine(line) }))
}

//go:wasmexport decide
func decide(size uint32) { answer(registered.decide(input(size))) }

func input(size uint32) []byte {
	buffer := make([]byte, size)
	readInput(unsafe.SliceData(buffer), size)
	return buffer
}

func answer(output []byte, err error) {
	if err != nil {
		_, _ = os.Stderr.WriteString("\n" + err.Error() + "\n") // on a line of its own
		os.Exit(2)
	}
	writeOutput(unsafe.SliceData(output), uint32(len(output)))
}

func serve() {}
