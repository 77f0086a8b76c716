// Command etcd is a current etcd, for running the tests against. It has a module
// of its own so that the library's go.mod stays empty.
package main

import (
	"os"

	"go.etcd.io/etcd/server/v3/etcdmain"
)

func main() { etcdmain.Main(os.Args) }
