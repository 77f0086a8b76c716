package kube_test

import (
	"io"
	"net"
	"net/http"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kube/kube"
)

// Each of 12 pages after the first fails twice before it works.
func TestWatchRetriesAPageInPlace(t *testing.T) {
	for name, fault := range map[string]roundTripper{
		"throttled": func(*http.Request) (*http.Response, error) { return answer(429, "", "Retry-After", "1") },
		"broken": func(req *http.Request) (*http.Response, error) {
			return slowly(req, `{"items":[`, 0, io.ErrUnexpectedEOF)
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var tokens journal[string]
				w := startWatch(t, configMaps(faulty(t, func(req *http.Request) (*http.Response, error) {
					if isWatch(req) {
						return hanging(req.Context(), "")
					}
					token := req.URL.Query().Get("continue")
					if tokens.add(token); token != "" && tokens.count(func(s string) bool { return s == token }) <= 2 {
						return fault(req)
					}
					if len(token) == 11 {
						return answer(200, pageJSON("5", "", itemJSON("last", "1")))
					}
					return answer(200, pageJSON("5", token+"x"))
				})), kube.WatchOptions{MaxRetries: 2})
				w.expect("ADDED last")
				equal(t, len(tokens.all()), 1+11*3)
			})
		})
	}
}

func TestWatchListsInOnePieceIfPagesKeepFailing(t *testing.T) {
	for name, second := range map[string]roundTripper{
		"expired":   func(*http.Request) (*http.Response, error) { return answer(410, "too old") },
		"500":       func(*http.Request) (*http.Response, error) { return answer(500, "no") },
		"throttled": func(*http.Request) (*http.Response, error) { return answer(429, "no") },
		"a cycle":   func(*http.Request) (*http.Response, error) { return answer(200, pageJSON("1", "next")) },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				w := startWatch(t, configMaps(faulty(t, func(req *http.Request) (*http.Response, error) {
					switch query := req.URL.Query(); {
					case isWatch(req):
						return hanging(req.Context(), "")
					case query.Has("continue"):
						return second(req)
					case query.Has("limit"):
						return answer(200, pageJSON("1", "next", itemJSON("gone by now", "1")))
					}
					return answer(200, pageJSON("2", "", itemJSON("a", "2")))
				})), kube.WatchOptions{SendSynced: true})
				pass(10 * time.Minute)
				w.expect("ADDED a", "SYNCED")
			})
		})
	}
}

func TestWatchListsInOnePieceIfTheServerTakesNoLimit(t *testing.T) {
	for name, paged := range map[string]roundTripper{
		"500":    func(*http.Request) (*http.Response, error) { return answer(500, "no") },
		"503":    func(*http.Request) (*http.Response, error) { return answer(503, "no") },
		"504":    func(*http.Request) (*http.Response, error) { return answer(504, "no") },
		"broken": func(*http.Request) (*http.Response, error) { return nil, io.ErrUnexpectedEOF },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				w := startWatch(t, configMaps(faulty(t, func(req *http.Request) (*http.Response, error) {
					if isWatch(req) {
						return hanging(req.Context(), "")
					} else if req.URL.Query().Has("limit") {
						return paged(req)
					}
					return answer(200, pageJSON("2", "", itemJSON("a", "2")))
				})), kube.WatchOptions{})
				pass(10 * time.Minute)
				w.expect("ADDED a")
			})
		})
	}
}

// A server that restarts behind a load balancer gives such a mix.
func TestRefusedConnectionsDoNotHastenAListInOnePiece(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var limits journal[string]
		startWatch(t, configMaps(faulty(t, func(req *http.Request) (*http.Response, error) {
			if limits.add(req.URL.Query().Get("limit")); len(limits.all())%4 == 0 {
				return nil, &net.OpError{Op: "dial", Err: io.EOF}
			}
			return answer(503, "no")
		})), kube.WatchOptions{})
		pass(time.Hour)
		equal(t, slices.Index(limits.all(), ""), 26) // after twenty 503s
	})
}

func TestWatchKeepsItsLimitWhileItIsThrottled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var limits journal[string]
		startWatch(t, configMaps(faulty(t, func(req *http.Request) (*http.Response, error) {
			limits.add(req.URL.Query().Get("limit"))
			return answer(429, "no")
		})), kube.WatchOptions{})
		pass(time.Hour)
		equal(t, slices.Compact(limits.all()), []string{"500"})
	})
}
