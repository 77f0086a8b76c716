package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/kube/kube"
	"github.com/kube/kube/compare/internal/apitypes"
	"github.com/kube/kube/internal/testkit"
	"github.com/kube/kube/kubetest"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	autoscalingv2 "k8s.io/api/autoscaling/v2"
	batchv1 "k8s.io/api/batch/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	policyv1 "k8s.io/api/policy/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/yaml"
)

// A difference is a write that is refused, or that stores something else than client-go's.
type difference struct{ outcome, reason string }

const (
	clearedIsZero = "a cleared bool or number is stored as a zero, since a controller may read an absent one as its own default"
	hasADefault   = "clearing a plain field that has a default could mean either"
	keepsMetadata = "an object that is assigned only for its status does not remove labels or finalizers, as client-go's does in some kinds"
	notTheSpecs   = "a Namespace's spec cannot be written this way, which client-go does not report"
)

const editedLabel = `/metadata/labels is an object, not absent; /metadata/labels/edited is "", not absent`

// knownDifferences has every difference, by kind and idiom.
var knownDifferences = map[string]difference{
	"Cache: edit":              {"/spec/port is 0, not absent", clearedIsZero},
	"Cache: status":            {"/spec/port is 0, not absent", "the edit has left it so"},
	"Cache: assign the object": {"/status/observedGeneration is 0, not absent", clearedIsZero},
	"Cache: assign the object with a status": {"/spec/port is 0, not absent; /spec/template/spec/containers is absent, not null",
		clearedIsZero + "; and a nil slice is removed"},
	"Database: edit":                           {"/spec/users/0/admin is false, not absent", clearedIsZero},
	"Database: assign the spec":                {"refused for /spec/backups", hasADefault},
	"Database: assign the object":              {"refused for /spec/backups", hasADefault},
	"Namespace: assign the spec":               {"refused for /spec/finalizers", notTheSpecs},
	"Namespace: assign the spec with OrCreate": {"refused for /spec/finalizers", notTheSpecs},
	"Namespace: assign the spec after an edit": {"refused for /spec/finalizers", notTheSpecs},
	"Pod: assign the object with a status":     {editedLabel, keepsMetadata},
	"PersistentVolumeClaim: assign the object with a status": {
		`/metadata/finalizers is a list, not absent; /metadata/finalizers/0 is "kubernetes.io/pvc-protection", not absent; ` + editedLabel, keepsMetadata},
}

// database is a custom resource with the types and tags that kubebuilder's users write.
type database struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec struct {
		Image    string            `json:"image"`
		Size     *int32            `json:"size,omitempty"`    // 3 by default
		Backups  int32             `json:"backups,omitempty"` // in a Database, 7 by default
		Port     int32             `json:"port,omitempty"`
		Interval metav1.Duration   `json:"interval,omitempty"`
		Storage  resource.Quantity `json:"storage,omitempty"`
		Users    []struct {
			Name  string `json:"name"`
			Admin bool   `json:"admin,omitempty"`
		} `json:"users,omitempty"`
		Template corev1.PodTemplateSpec `json:"template,omitempty"`
	} `json:"spec,omitempty"`
	Status struct {
		Ready              bool               `json:"ready"`
		ObservedGeneration int64              `json:"observedGeneration,omitempty"`
		Took               metav1.Duration    `json:"took,omitempty"`
		Conditions         []metav1.Condition `json:"conditions,omitempty"`
	} `json:"status,omitempty"`
}

const databaseCRD = `---
{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: %[1]ss.writes.example.com},
 spec: {group: writes.example.com, scope: Namespaced, names: {kind: %[2]s, plural: %[1]ss}, versions: [{name: v1, served: true, storage: true,
  subresources: {%[3]s}, schema: {openAPIV3Schema: {type: object, properties: {
   spec: {type: object, x-kubernetes-preserve-unknown-fields: true, properties: {size: {type: integer, default: 3}, backups: {type: integer%[4]s}}},
   status: {type: object, x-kubernetes-preserve-unknown-fields: true}}}}}]}}
`

var writeRunners = map[string]func(*testing.T, *writeCase){
	"ConfigMap": runIdioms[corev1.ConfigMap], "Secret": runIdioms[corev1.Secret], "ServiceAccount": runIdioms[corev1.ServiceAccount],
	"Service": runIdioms[corev1.Service], "Pod": runIdioms[corev1.Pod], "PodTemplate": runIdioms[corev1.PodTemplate],
	"Endpoints":             runIdioms[corev1.Endpoints], //nolint:staticcheck // it is deprecated, but still written
	"ReplicationController": runIdioms[corev1.ReplicationController], "PersistentVolumeClaim": runIdioms[corev1.PersistentVolumeClaim],
	"PersistentVolume": runIdioms[corev1.PersistentVolume], "ResourceQuota": runIdioms[corev1.ResourceQuota],
	"LimitRange": runIdioms[corev1.LimitRange], "Namespace": runIdioms[corev1.Namespace], "Node": runIdioms[corev1.Node],
	"Deployment": runIdioms[appsv1.Deployment], "StatefulSet": runIdioms[appsv1.StatefulSet], "DaemonSet": runIdioms[appsv1.DaemonSet],
	"Job": runIdioms[batchv1.Job], "CronJob": runIdioms[batchv1.CronJob], "HorizontalPodAutoscaler": runIdioms[autoscalingv2.HorizontalPodAutoscaler],
	"PodDisruptionBudget": runIdioms[policyv1.PodDisruptionBudget], "NetworkPolicy": runIdioms[networkingv1.NetworkPolicy],
	"Ingress": runIdioms[networkingv1.Ingress], "EndpointSlice": runIdioms[discoveryv1.EndpointSlice], "Lease": runIdioms[coordinationv1.Lease],
	"Role": runIdioms[rbacv1.Role], "RoleBinding": runIdioms[rbacv1.RoleBinding], "StorageClass": runIdioms[storagev1.StorageClass],
	"ValidatingWebhookConfiguration": runIdioms[admissionv1.ValidatingWebhookConfiguration],
	"Database":                       runIdioms[database], "Cache": runIdioms[database],
}

// A writeCase is an entry of testdata/writes.yaml, with the clients for its object.
type writeCase struct {
	APIVersion, Kind      string
	Desired, Edit, Status json.RawMessage

	name string
	kind kube.Kind
	ours *kube.Client
	peer dynamic.ResourceInterface
}

func TestWritesStoreWhatClientGoWould(t *testing.T) {
	var cases []*writeCase
	testkit.Check(t, yaml.Unmarshal(must(os.ReadFile("testdata/writes.yaml"))(t), &cases))
	equal(t, len(cases), len(writeRunners))
	crds := fmt.Sprintf(databaseCRD, "database", "Database", "status: {}", ", default: 7") + fmt.Sprintf(databaseCRD, "cache", "Cache", "", "")
	must(kubetest.Client(t).ApplyManifest(t.Context(), "test", must(kube.ParseManifest([]byte(crds)))(t)))(t)
	for _, tc := range cases {
		t.Run(tc.Kind, func(t *testing.T) {
			t.Parallel()
			config := kubetest.Config(t)
			if tc.APIVersion == "" {
				tc.APIVersion = "v1"
			}
			var builtIn bool
			if tc.kind, builtIn = kube.LookupKind(tc.APIVersion, tc.Kind); !builtIn {
				tc.kind = kube.Kind{Group: "writes.example.com", Version: "v1", Name: tc.Kind, Plural: strings.ToLower(tc.Kind) + "s", Namespaced: true}
			}
			peer := dynamic.NewForConfigOrDie(&rest.Config{
				Host: config.Server, BearerToken: config.Token, QPS: -1, WarningHandler: rest.NoWarnings{}, TLSClientConfig: rest.TLSClientConfig{CAData: config.CAData},
			}).Resource(schema.GroupVersionResource{Group: tc.kind.Group, Version: tc.kind.Version, Resource: tc.kind.Plural})
			tc.name, tc.ours, tc.peer = config.Namespace+"-a", kubetest.Connect(t, config), peer
			if tc.kind.Namespaced {
				tc.peer = peer.Namespace(config.Namespace)
			}
			writeRunners[tc.Kind](t, tc)
		})
	}
}

// A writer has our verbs for one Go type, so that the idioms are compiled only once.
type writer struct {
	fresh  func() metav1.Object
	create func(metav1.Object) error
	update func(subresource string, change func(metav1.Object), opts ...kube.Option) error
}

func runIdioms[T any](t *testing.T, tc *writeCase) {
	if want, builtIn := apitypes.BuiltIn()[tc.kind]; builtIn && want != reflect.TypeFor[T]() {
		t.Fatalf("got the type %v, want %v", reflect.TypeFor[T](), want)
	}
	r := kube.For[*T](tc.ours, tc.kind)
	tc.run(t, writer{
		fresh:  func() metav1.Object { return any(new(T)).(metav1.Object) },
		create: func(obj metav1.Object) error { return testkit.ErrOf(r.Create(t.Context(), any(obj).(*T))) },
		update: func(subresource string, change func(metav1.Object), opts ...kube.Option) error {
			r := r
			if subresource != "" {
				r = r.Subresource(subresource)
			}
			return testkit.ErrOf(r.Update(t.Context(), tc.name, func(obj **T) error { change(any(*obj).(metav1.Object)); return nil }, opts...))
		},
	})
}

func (tc *writeCase) run(t *testing.T, w writer) {
	ctx, dry := t.Context(), []string{metav1.DryRunAll}
	whole := kube.For[kube.Object](tc.ours, tc.kind)
	decode := func(text []byte, into metav1.Object) metav1.Object {
		testkit.Check(t, json.Unmarshal(text, into))
		return into
	}
	desired := func() metav1.Object {
		obj := decode(tc.Desired, w.fresh())
		obj.SetName(tc.name)
		return obj
	}
	read := func() metav1.Object {
		return decode(must(must(tc.peer.Get(ctx, tc.name, metav1.GetOptions{}))(t).MarshalJSON())(t), w.fresh())
	}
	// body is what client-go sends for a typed object.
	body := func(obj metav1.Object) *unstructured.Unstructured {
		u := &unstructured.Unstructured{Object: testkit.Object(t, string(must(json.Marshal(obj))(t)))}
		u.SetAPIVersion(tc.APIVersion)
		u.SetKind(tc.Kind)
		return u
	}
	peerUpdate := func(subresource string, change func(metav1.Object)) (*unstructured.Unstructured, error) {
		obj := read()
		version := obj.GetResourceVersion()
		change(obj)
		obj.SetResourceVersion(version)
		return tc.peer.Update(ctx, body(obj), metav1.UpdateOptions{DryRun: dry}, strings.Fields(subresource)...)
	}
	update := func(idiom, subresource string, change func(metav1.Object), opts ...kube.Option) {
		want, peerErr := peerUpdate(subresource, change)
		tc.compare(t, idiom, want, peerErr, w.update(subresource, change, opts...))
	}
	replace := func(idiom, subresource string, change func(metav1.Object)) {
		want, peerErr := peerUpdate(subresource, change)
		obj, r := read(), whole
		version := obj.GetResourceVersion()
		change(obj)
		obj.SetResourceVersion(version)
		if subresource != "" {
			r = r.Subresource(subresource)
		}
		tc.compare(t, idiom, want, peerErr, testkit.ErrOf(r.Replace(ctx, body(obj).Object)))
	}
	edit := func(obj metav1.Object) { decode(tc.Edit, obj).SetLabels(map[string]string{"edited": ""}) }
	assignWhole := func(obj metav1.Object) { reflect.ValueOf(obj).Elem().Set(reflect.ValueOf(desired()).Elem()) }
	assignSpec := func(obj metav1.Object) {
		obj.SetName(tc.name)
		for f, value := range reflect.ValueOf(desired()).Elem().Fields() {
			if !f.Anonymous && f.Name != "Status" {
				reflect.ValueOf(obj).Elem().FieldByIndex(f.Index).Set(value)
			}
		}
	}
	setStatus := func(obj metav1.Object) { decode([]byte(`{"status":`+string(tc.Status)+`}`), obj) }
	status := "status"
	if tc.Kind == "Cache" {
		status = ""
	}

	want, peerErr := tc.peer.Create(ctx, body(desired()), metav1.CreateOptions{DryRun: dry})
	testkit.Check(t, peerErr)
	tc.compare(t, "create", want, nil, w.create(desired()))
	for range 3 {
		update("assign the spec with OrCreate", "", assignSpec, kube.OrCreate())
	}
	for range 3 {
		update("assign the spec", "", assignSpec)
	}
	update("edit", "", edit)
	if tc.Status != nil {
		update("status", status, setStatus)
	}
	update("assign the spec after an edit", "", assignSpec, kube.OrCreate(), kube.ByPut())
	replace("replace what was read", "", edit)
	update("assign the object", "", assignWhole)
	replace("replace by the desired object", "", assignWhole)
	if tc.Status != nil {
		update("assign the object with a status", status, func(obj metav1.Object) {
			reflect.ValueOf(obj).Elem().SetZero()
			obj.SetName(tc.name)
			setStatus(obj)
		})
		replace("replace the status", status, setStatus)
	}
	want, peerErr = tc.peer.Apply(ctx, tc.name, body(desired()), metav1.ApplyOptions{FieldManager: "test", Force: true, DryRun: dry})
	tc.compare(t, "apply", want, peerErr, testkit.ErrOf(whole.Apply(ctx, "test", desired(), kube.Force())))

	tc.name += "2"
	want, peerErr = tc.peer.Create(ctx, body(desired()), metav1.CreateOptions{DryRun: dry})
	tc.compare(t, "create by OrCreate", want, peerErr, w.update("", assignWhole, kube.OrCreate()))
}

// compare checks the object that our write has left against the result of client-go's dry run.
func (tc *writeCase) compare(t *testing.T, idiom string, want *unstructured.Unstructured, peerErr, err error) {
	t.Helper()
	var outcome string
	switch {
	case peerErr != nil && errors.As(err, new(*kube.StatusError)): // the server refuses both, as for an immutable field
		t.Logf("%s: %.200v", idiom, err)
	case peerErr != nil:
		outcome = fmt.Sprintf("only client-go's write is refused: %v; ours gave %v", peerErr, err)
	case errors.Is(err, kube.ErrInvalid) && strings.Contains(err.Error(), "nothing was written"):
		outcome = "refused for " + regexp.MustCompile(`/(spec|status)[\w/]*`).FindString(err.Error())
		t.Logf("%s: %v", idiom, err)
	case err != nil:
		outcome = err.Error()
	default:
		outcome = differences(leaves(must(tc.peer.Get(t.Context(), tc.name, metav1.GetOptions{}))(t)), leaves(want))
	}
	if known := knownDifferences[tc.Kind+": "+idiom]; outcome != known.outcome {
		t.Errorf("%s: got the difference %q from client-go, want %q (%s)", idiom, outcome, known.outcome, known.reason)
	}
}

func differences(got, want map[string]string) string {
	var found []string
	all := maps.Clone(got)
	maps.Copy(all, want)
	for _, path := range slices.Sorted(maps.Keys(all)) {
		if got[path] != want[path] {
			found = append(found, fmt.Sprintf("%s is %s, not %s", path, cmp.Or(got[path], "absent"), cmp.Or(want[path], "absent")))
		}
	}
	return strings.Join(found, "; ")
}

// leaves returns the JSON at each path of an object, without what differs between any two writes.
func leaves(u *unstructured.Unstructured) map[string]string {
	for _, key := range []string{"uid", "resourceVersion", "creationTimestamp", "managedFields"} {
		unstructured.RemoveNestedField(u.Object, "metadata", key)
	}
	unstructured.RemoveNestedField(u.Object, "status", "lastPhaseTransitionTime")
	found := map[string]string{}
	var visit func(path string, tree any)
	visit = func(path string, tree any) {
		switch tree := tree.(type) {
		case map[string]any:
			found[path] = "an object"
			for key, value := range tree {
				visit(path+kube.JSONPointer(key), value)
			}
		case []any:
			found[path] = "a list"
			for i, element := range tree {
				visit(fmt.Sprint(path, "/", i), element)
			}
		default:
			text, _ := json.Marshal(tree) // it was decoded from JSON
			found[path] = string(text)
		}
	}
	visit("", u.Object)
	return found
}
