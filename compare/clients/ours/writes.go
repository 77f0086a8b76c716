package main

import (
	"context"
	"log"

	"github.com/kube/kube"
	"github.com/kube/kube/compare/internal/small"
	"github.com/kube/kube/compare/internal/work"
)

// write does the tasks that write, one request after another.
func write(ctx context.Context, task *work.Task, verb string, custom bool) (seen int) {
	config, kind := work.Must(kube.LoadConfig()), kube.Pods
	config.WrapTransport = task.CountRequests
	if custom {
		kind = small.Widgets
	}
	pods := kube.For[pod](work.Must(kube.NewClient(config)), kind).InNamespace(task.Namespace)
	metas, desired := kube.As[onlyMetadata](pods), work.Desired[pod]()
	switch verb {
	case "update":
		return task.WriteInTurns(func(stamp string) map[string]string {
			return work.Must(metas.Update(ctx, work.PodName(0), func(p *onlyMetadata) error {
				p.Metadata.Annotations[work.Stamp] = stamp
				return nil
			})).Metadata.Annotations
		})
	case "patch":
		return task.WriteInTurns(func(stamp string) map[string]string {
			version := work.Must(metas.Get(ctx, work.PodName(0))).Metadata.ResourceVersion
			change := onlyMetadata{kube.ObjectMeta{ResourceVersion: version, Annotations: map[string]string{work.Stamp: stamp}}}
			return work.Must(metas.Patch(ctx, work.PodName(0), kube.MergePatch(change))).Metadata.Annotations
		})
	case "apply":
		return task.WriteInTurns(func(stamp string) map[string]string {
			desired.Metadata.Name, desired.Metadata.Annotations[work.Stamp] = work.Applied, stamp
			return work.Must(pods.Apply(ctx, work.Manager, desired)).Metadata.Annotations
		})
	case "create":
		return task.WriteInTurns(func(stamp string) map[string]string {
			desired.Metadata.Name, desired.Metadata.Annotations[work.Stamp] = stamp, stamp
			return work.Must(pods.Create(ctx, desired)).Metadata.Annotations
		})
	}
	log.Fatalf("unknown verb %q", verb)
	return 0
}

type onlyMetadata struct {
	Metadata kube.ObjectMeta `json:"metadata"`
}

// A pod declares every field in the spec of testdata/pod.json.
type pod struct {
	Metadata kube.ObjectMeta `json:"metadata"`
	Spec     struct {
		NodeName           string          `json:"nodeName"`
		ServiceAccountName string          `json:"serviceAccountName"`
		SecurityContext    securityContext `json:"securityContext"`
		Containers         []container     `json:"containers"`
		Volumes            []volume        `json:"volumes"`
	} `json:"spec"`
}

type container struct {
	Name  string   `json:"name"`
	Image string   `json:"image"`
	Args  []string `json:"args,omitzero"`
	Ports []struct {
		Name          string `json:"name,omitzero"`
		ContainerPort int    `json:"containerPort"`
	} `json:"ports"`
	Env []struct {
		Name      string `json:"name"`
		Value     string `json:"value,omitzero"`
		ValueFrom struct {
			FieldRef     reference `json:"fieldRef,omitzero"`
			SecretKeyRef reference `json:"secretKeyRef,omitzero"`
		} `json:"valueFrom,omitzero"`
	} `json:"env,omitzero"`
	Resources struct {
		Requests map[string]string `json:"requests"`
		Limits   map[string]string `json:"limits,omitzero"`
	} `json:"resources"`
	ReadinessProbe probe `json:"readinessProbe,omitzero"`
	LivenessProbe  probe `json:"livenessProbe,omitzero"`
	VolumeMounts   []struct {
		Name      string `json:"name"`
		MountPath string `json:"mountPath"`
		ReadOnly  bool   `json:"readOnly"`
	} `json:"volumeMounts,omitzero"`
	SecurityContext securityContext `json:"securityContext,omitzero"`
}

type probe struct {
	HTTPGet struct {
		Path string `json:"path"`
		Port string `json:"port"`
	} `json:"httpGet"`
	InitialDelaySeconds int `json:"initialDelaySeconds"`
}

type securityContext struct {
	RunAsNonRoot   bool `json:"runAsNonRoot,omitzero"`
	RunAsUser      int  `json:"runAsUser,omitzero"`
	FSGroup        int  `json:"fsGroup,omitzero"`
	SeccompProfile struct {
		Type string `json:"type"`
	} `json:"seccompProfile,omitzero"`
	AllowPrivilegeEscalation *bool `json:"allowPrivilegeEscalation,omitzero"`
	ReadOnlyRootFilesystem   bool  `json:"readOnlyRootFilesystem,omitzero"`
	Capabilities             struct {
		Drop []string `json:"drop"`
	} `json:"capabilities,omitzero"`
}

type volume struct {
	Name      string    `json:"name"`
	ConfigMap reference `json:"configMap,omitzero"`
	Projected struct {
		Sources []struct {
			ServiceAccountToken struct {
				Path              string `json:"path"`
				ExpirationSeconds int    `json:"expirationSeconds"`
			} `json:"serviceAccountToken,omitzero"`
			ConfigMap reference `json:"configMap,omitzero"`
		} `json:"sources"`
	} `json:"projected,omitzero"`
}

// A reference names a field, a Secret's key, or a ConfigMap and some of its keys.
type reference struct {
	FieldPath string `json:"fieldPath,omitzero"`
	Name      string `json:"name,omitzero"`
	Key       string `json:"key,omitzero"`
	Items     []struct {
		Key  string `json:"key"`
		Path string `json:"path"`
	} `json:"items,omitzero"`
}
