package main

import (
	"fmt"

	"acme.example/lib"
)

func main() {
	fmt.Println(lib.Version)
}
