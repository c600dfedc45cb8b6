// Command app prints whether the driver has filled its volume, and keeps running.
package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"
)

func main() {
	switch _, err := os.Stat("/data/content"); {
	case err == nil:
		fmt.Println("filled")
	case errors.Is(err, fs.ErrNotExist):
		fmt.Println("empty")
	default:
		fmt.Println(err)
	}
	time.Sleep(time.Hour)
}
