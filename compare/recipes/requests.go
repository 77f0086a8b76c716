package recipes

import (
	"net/http"
	"net/url"
	"path"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/kube/kube"
	"go.opentelemetry.io/contrib/instrumentation/net/http/otelhttp"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/trace"
)

// Instrument measures and traces each attempt of each request.
func Instrument(config *kube.Config, reg prometheus.Registerer) {
	seconds := promauto.With(reg).NewHistogramVec(
		prometheus.HistogramOpts{Name: "kube_request_seconds"}, []string{"method", "code", "resource"})
	spanName := func(_ string, req *http.Request) string { return req.Method + " " + resourceOf(req) }
	config.WrapTransport = func(next http.RoundTripper) http.RoundTripper {
		next = promhttp.InstrumentRoundTripperDuration(seconds, next, promhttp.WithLabelFromRequest("resource", resourceOf))
		return otelhttp.NewTransport(hideQuery{next}, otelhttp.WithSpanNameFormatter(spanName))
	}
}

// hideQuery takes the query, which holds the arguments of Exec, out of a span's URL.
type hideQuery struct{ next http.RoundTripper }

func (h hideQuery) RoundTrip(req *http.Request) (*http.Response, error) {
	bare := url.URL{Scheme: req.URL.Scheme, Host: req.URL.Host, Path: req.URL.Path}
	trace.SpanFromContext(req.Context()).SetAttributes(attribute.String("url.full", bare.String()))
	return h.next.RoundTrip(req)
}

// resourceOf leaves out namespaces and names, whose number has no bound.
func resourceOf(req *http.Request) string {
	ref, err := kube.ParsePath(req.URL.EscapedPath())
	if err != nil {
		return "other"
	}
	return path.Join(ref.Kind.Group, ref.Kind.Plural, ref.Subresource)
}
