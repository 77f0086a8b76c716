package main

import (
	"bytes"
	"context"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/kube/kube"
	"github.com/kube/kube/compare/internal/work"
	"github.com/kube/kube/internal/controlplane"
	"sigs.k8s.io/yaml"
)

// This file measures the parsing and applying of a large manifest.

const objectsPerCRD = 31

// bundleRows returns the rows that apply a bundle with that many CRDs, and parse one with ten times as many.
func bundleRows(crds int) []row {
	n := crds * objectsPerCRD
	parse := task{work: fmt.Sprintf("Parse %d objects", 10*n), count: 10 * n}
	apply := task{work: fmt.Sprintf("Install %d objects", n), count: n}
	ourParse, peerParse := parse.by("kube", "ours", "manifest-parse"), parse.by("kubectl's parser", "peer", "manifest-parse")
	ourApply, kubectl := apply.by("kube", "ours", "manifest-apply"), apply.by("kubectl", "", "manifest-apply")
	return []row{
		{name: "manifest-parse", ratios: []ratio{
			{"ParseManifest, CPU", "cpu", ourParse, peerParse},
			{"ParseManifest, peak memory", "peak", ourParse, peerParse},
		}},
		{name: "manifest-apply", ratios: []ratio{
			{"ApplyManifest, wall time", "wall", ourApply, kubectl},
			{"ApplyManifest, CPU", "cpu", ourApply, kubectl},
			{"ApplyManifest, the server's CPU", "server", ourApply, kubectl},
		}},
	}
}

// measureBundle has a program parse a bundle or install it, and leaves none of its objects on the server.
func (s *server) measureBundle(t task) figures {
	ctx, text := context.Background(), bundle(t.count/objectsPerCRD)
	work.Check(os.WriteFile(s.bundlePath(), text, 0o600))
	if t.name == "manifest-apply" {
		defer s.uninstall(ctx, text, t.count/objectsPerCRD)
	}
	log.Printf("%s by %s, %.1f MB", t.work, t.client, float64(len(text))/1e6)
	if t.program != "" {
		return s.start(t, s.URL).wait()
	}
	cmd := exec.Command(work.Must(controlplane.Kubectl(ctx, os.Stderr)), "apply", "--server-side", "-f", s.bundlePath())
	cmd.Env, cmd.Stderr = []string{"KUBECONFIG=" + s.kubeconfig(s.URL), "HOME=" + s.Dir}, os.Stderr
	serverCPU, started := s.cpu(), time.Now()
	work.Check(cmd.Run())
	return figures{"wall": time.Since(started).Seconds(), "server": s.cpu() - serverCPU, "cpu": cpuOf(cmd)}
}

// uninstall removes the finalizers of the CRDs itself. Kubernetes 1.34.3 can stall for minutes
// on deleting a CRD whose objects nobody has listed yet.
func (s *server) uninstall(ctx context.Context, bundle []byte, crds int) {
	work.Check(s.client.DeleteManifest(ctx, work.Must(kube.ParseManifest(bundle))))
	definitions := kube.For[struct{}](s.client, kube.CustomResourceDefinitions)
	for i := range crds {
		work.Check(definitions.RemoveFinalizer(ctx, fmt.Sprintf("parts.g%d.example.com", i), "customresourcecleanup.apiextensions.k8s.io"))
	}
}

func (s *server) bundlePath() string { return filepath.Join(s.Dir, "bundle.yaml") }

// bundle returns YAML with that many CRDs, each followed by ten Deployments, ConfigMaps and
// ServiceAccounts. The schemas and the pod templates have the fields of testdata/pod.json.
func bundle(crds int) []byte {
	pod := readObject("../testdata/pod.json")
	labels, schema := pod.Meta().Labels, schemaOf("part", map[string]any{"spec": map[string]any{"primary": pod["spec"], "replica": pod["spec"]}, "status": pod["status"]})
	var text bytes.Buffer
	add := func(kind kube.Kind, name string, obj kube.Object) {
		obj["apiVersion"], obj["kind"], obj["metadata"] = kind.APIVersion(), kind.Name, kube.ObjectMeta{Name: name}
		fmt.Fprintf(&text, "---\n%s", work.Must(yaml.Marshal(obj)))
	}
	add(kube.CustomResourceDefinitions, "parts.gNUMBER.example.com", kube.Object{"spec": kube.Object{
		"group": "gNUMBER.example.com", "scope": "Namespaced", "names": kube.Object{"kind": "Part", "plural": "parts"},
		"versions": []kube.Object{{"name": "v1", "served": true, "storage": true, "schema": kube.Object{"openAPIV3Schema": schema}}},
	}})
	for i := range objectsPerCRD / 3 {
		name := fmt.Sprint("part-NUMBER-", i)
		add(kube.ServiceAccounts, name, kube.Object{})
		add(kube.ConfigMaps, name, kube.Object{"data": kube.Object{"part.ini": strings.Repeat("[part]\nmode = fast\n", 50)}})
		add(kube.Deployments, name, kube.Object{"spec": kube.Object{
			"selector": kube.Object{"matchLabels": labels}, "template": kube.Object{"metadata": kube.ObjectMeta{Labels: labels}, "spec": pod["spec"]},
		}})
	}
	var all []byte
	for i := range crds {
		all = append(all, bytes.ReplaceAll(text.Bytes(), []byte("NUMBER"), fmt.Append(nil, i))...)
	}
	return all
}

// schemaOf returns a schema that fits a JSON value, with descriptions as long as generators write them.
func schemaOf(name string, value any) kube.Object {
	schema := kube.Object{"description": strings.Repeat("The "+name+" of the part, which can be changed while the part runs.\n", 3)}
	switch value := value.(type) {
	case map[string]any:
		properties := kube.Object{}
		for key, member := range value {
			properties[key] = schemaOf(key, member)
		}
		schema["type"], schema["properties"] = "object", properties
	case []any:
		schema["type"], schema["items"] = "array", schemaOf(name, value[0])
	default:
		schema["type"] = "string"
	}
	return schema
}
