package kube

var (
	BuiltinKinds = builtinKinds
	PodConfig    = podConfig
)
