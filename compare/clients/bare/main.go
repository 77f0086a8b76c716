// Bare lists pods with net/http and encoding/json alone, or only reads the response.
package main

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"io"
	"log"
	"net/http"
	"os"

	"github.com/kube/kube/compare/internal/work"
)

type podList struct {
	Items []struct {
		Metadata struct{ Name string }
		Spec     struct{ NodeName string }
		Status   struct{ Phase, PodIP string }
	}
}

func main() { work.Main(run) }

func run(task *work.Task) (seen int, held any) {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(os.Getenv("CA")))
	client := &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}, ForceAttemptHTTP2: true}}
	req := work.Must(http.NewRequest(http.MethodGet, os.Getenv("SERVER")+"/api/v1/namespaces/"+task.Namespace+"/pods", nil))
	req.Header.Set("Authorization", "Bearer "+os.Getenv("TOKEN"))
	resp := work.Must(client.Do(req))
	if resp.StatusCode != http.StatusOK {
		log.Fatal(resp.Status)
	}
	if task.Name == "drop" {
		work.Must(io.Copy(io.Discard, resp.Body))
		return task.Count, nil // it cannot count what it does not look at
	}
	var list podList
	work.Check(json.NewDecoder(resp.Body).Decode(&list))
	for _, p := range list.Items {
		seen += work.Running(p.Metadata.Name, p.Spec.NodeName, p.Status.Phase, p.Status.PodIP)
	}
	return seen, nil
}
