package kube_test

func actAsPlugin([]string) int { return 0 }
