package controlplane

import (
	"context"
	"strings"
)

// controllerNames lists the controllers that work without nodes. Those that are
// left out would evict a test's pods for lack of a kubelet, create folders on the
// machine for volume plugins, or add a ConfigMap to every namespace.
var controllerNames = []string{
	"garbage-collector-controller", "namespace-controller", "serviceaccount-controller",
	"deployment-controller", "replicaset-controller", "statefulset-controller", "daemonset-controller",
	"job-controller", "cronjob-controller", "ttl-after-finished-controller",
	"endpointslice-controller", "disruption-controller", "resourcequota-controller", "clusterrole-aggregation-controller",
	"persistentvolumeclaim-protection-controller", "persistentvolume-protection-controller",
}

// RestartControllers starts a new kube-controller-manager in place of the running
// one. It needs [Options.Controllers].
func (p *Plane) RestartControllers() (err error) {
	p.controllers.kill()
	p.controllers, err = p.workspace.start(p.programs[controllerManager],
		"--kubeconfig=kubeconfig", "--secure-port=0", "--leader-elect=false",
		"--kube-api-qps=500", "--kube-api-burst=500", "--controllers="+strings.Join(controllerNames, ","))
	return err
}

func (p *Plane) startControllers(ctx context.Context) error {
	if err := p.RestartControllers(); err != nil {
		return err
	}
	// One of the controllers creates this account, which shows that they run.
	return p.waitFor(ctx, p.controllers, "/api/v1/namespaces/default/serviceaccounts/default")
}
