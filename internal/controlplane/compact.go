package controlplane

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
)

// Compact makes etcd forget its history. The API server's watch cache keeps the
// history of most kinds for a while. Events are not cached, so theirs is gone at once.
func (p *Plane) Compact(ctx context.Context) error {
	// The write makes sure that there is a revision left to compact.
	key := base64.StdEncoding.EncodeToString([]byte("/controlplane/tick"))
	response, err := p.callEtcd(ctx, "put", fmt.Sprintf(`{"key":%q}`, key))
	if err != nil {
		return err
	}
	var put struct{ Header struct{ Revision string } }
	if err := json.Unmarshal(response, &put); err != nil {
		return err
	}
	_, err = p.callEtcd(ctx, "compaction", fmt.Sprintf(`{"revision":%q,"physical":true}`, put.Header.Revision))
	return err
}

func (p *Plane) callEtcd(ctx context.Context, method, body string) ([]byte, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, p.etcdURL+"/v3/kv/"+method, strings.NewReader(body))
	if err != nil {
		return nil, err
	}
	req.Close = true
	resp, err := p.transport().RoundTrip(req)
	if err != nil {
		return nil, err
	}
	defer func() { _ = resp.Body.Close() }()
	response, err := io.ReadAll(resp.Body)
	if err == nil && resp.StatusCode != http.StatusOK {
		err = fmt.Errorf("etcd %s: %s: %s", method, resp.Status, response)
	}
	return response, err
}
