// This program uses what a state store needs. It is built, but never run.
package main

import (
	"fmt"

	"service/internal/kube"
)

func main() {
	c, _ := kube.NewClient(nil)
	pods := kube.For[kube.Object](c, kube.Pods)
	fmt.Println([]any{c.Lead, c.RecordEvent, kube.SetCondition, kube.FindCondition, pods.Logs})
}
