// Package apitypes finds the Go types that Kubernetes has for the built-in kinds.
package apitypes

import (
	"reflect"

	"github.com/kube/kube"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/runtime"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/client-go/kubernetes/scheme"
	apiregistrationv1 "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1"
)

// Scheme returns client-go's scheme, with CustomResourceDefinition and APIService added.
func Scheme() *runtime.Scheme {
	all := runtime.NewScheme()
	builder := runtime.NewSchemeBuilder(scheme.AddToScheme, apiextensionsv1.AddToScheme, apiregistrationv1.AddToScheme)
	utilruntime.Must(builder.AddToScheme(all))
	return all
}

// BuiltIn returns the type of each kind in kinds.go.
func BuiltIn() map[kube.Kind]reflect.Type {
	types := map[kube.Kind]reflect.Type{}
	for gvk, t := range Scheme().AllKnownTypes() {
		if kind, ok := kube.LookupKind(gvk.ToAPIVersionAndKind()); ok {
			types[kind] = t
		}
	}
	return types
}
