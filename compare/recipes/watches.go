package recipes

import (
	"strconv"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/kube/kube"
)

// CountReports returns an OnReport for the WatchOptions of all your watches.
func CountReports(reg prometheus.Registerer) func(kube.WatchReport) {
	reports := promauto.With(reg).NewCounterVec(
		prometheus.CounterOpts{Name: "kube_watch_reports_total"}, []string{"resource", "type", "failed"})
	return func(r kube.WatchReport) {
		reports.WithLabelValues(r.Kind.Plural, string(r.Type), strconv.FormatBool(r.Err != nil)).Inc()
	}
}

// MeasureQueue exports the Queue that you give to Handle or Reconcile.
func MeasureQueue(reg prometheus.Registerer, q *kube.Queue) {
	metrics := promauto.With(prometheus.WrapRegistererWith(prometheus.Labels{"queue": q.Stats().Name}, reg))
	metrics.NewGaugeFunc(prometheus.GaugeOpts{Name: "kube_queue_depth"},
		func() float64 { return float64(q.Stats().Depth) })
	metrics.NewCounterFunc(prometheus.CounterOpts{Name: "kube_queue_failures_total"},
		func() float64 { return float64(q.Stats().Failed) })
}
