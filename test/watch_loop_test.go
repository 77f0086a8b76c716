package kube_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/kube/kube"
	"github.com/kube/kube/internal/testkit"
	"github.com/kube/kube/kubetest"
)

// The faults in this file are those that a real server cannot be made to show, or
// that take minutes, which pass at once on synctest's clock.

func TestWatchBacksOffAndGivesUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := faultyStreams(t, kube.WatchOptions{RetryDelay: time.Second, MaxRetries: 8}, func(int, *http.Request) (*http.Response, error) {
			return respond(503, "down")
		})
		pass(time.Hour)
		fails(t, w.end(), kube.ErrUnavailable, "giving up after 8 retries")
		got := w.totals()
		equal(t, got, watchTotals{Errors: 8, Delays: 8, GaveUp: 1, Relists: got.Relists})
		inRange(t, "the first pause", w.delays()[0], time.Second, 2*time.Second)
		inRange(t, "the last pause", w.delays()[7], 15*time.Second, 30*time.Second)
	})
}

func TestWatchRetryCountResets(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := faultyStreams(t, kube.WatchOptions{MaxRetries: 2}, func(n int, req *http.Request) (*http.Response, error) {
			switch {
			case n > 30:
				return hanging(req.Context(), eventLine("ADDED", "last", "z"))
			case n%3 == 0:
				return respond(200, eventLine("BOOKMARK", "", "v"+strconv.Itoa(n)))
			}
			return respond(429, "slow down", "Retry-After", "2")
		})
		w.expect("ADDED last")
		equal(t, len(w.delays()), 20)
		for _, delay := range w.delays() {
			inRange(t, "the pause after a Retry-After of 2 s", delay, 2*time.Second, 2200*time.Millisecond)
		}
	})
}

func TestWatchResumesFromOpaqueBookmarks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var from journal[string]
		w := faultyStreams(t, kube.WatchOptions{}, func(n int, req *http.Request) (*http.Response, error) {
			from.add(req.URL.Query().Get("resourceVersion"))
			switch n {
			case 1:
				return respond(200, eventLine("ADDED", "a", "zz")+eventLine("BOOKMARK", "", "a&b"))
			case 2: // a replayed event, and one that is cut off
				cut := strings.NewReader(eventLine("ADDED", "a", "zz") + eventLine("ADDED", "b", "0x")[:40])
				return &http.Response{StatusCode: 200, Body: io.NopCloser(io.MultiReader(cut, iotest.ErrReader(io.ErrUnexpectedEOF)))}, nil
			}
			return hanging(req.Context(), eventLine("ADDED", "b", "0x"))
		})
		w.expect("ADDED a", "ADDED b")
		equal(t, from.all(), []string{"start", "a&b", "zz"})
		equal(t, w.totals(), watchTotals{})
	})
}

func TestWatchRelistsWithoutUIDs(t *testing.T) {
	for name, expired := range map[string]func() (*http.Response, error){
		"as a status": func() (*http.Response, error) { return respond(410, "gone") },
		"in the stream": func() (*http.Response, error) {
			return respond(200, `{"type":"ERROR","object":{"code":410,"reason":"Expired"}}`)
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				items := itemJSON("a", "1") + "," + itemJSON("b", "1") + "," + itemJSON("c", "1")
				first := true
				w := startWatch(t, configMaps(faulty(t, func(req *http.Request) (*http.Response, error) {
					switch {
					case !isWatch(req):
						return respond(200, `{"metadata":{"resourceVersion":"1"},"items":[`+items+`]}`)
					case first:
						first, items = false, itemJSON("b", "1")+","+itemJSON("c", "2")+","+itemJSON("d", "2")
						return expired()
					}
					return hanging(req.Context(), eventLine("DELETED", "b", "3"))
				})), kube.WatchOptions{})
				w.expect("ADDED a", "ADDED b", "ADDED c", "DELETED a", "MODIFIED c", "ADDED d", "DELETED b")
				equal(t, w.totals(), watchTotals{Relists: 1, Missed: 3})
			})
		})
	}
}

func TestWatchNoticesUselessStreams(t *testing.T) {
	for body, want := range map[string]string{
		"":                        "keeps closing the stream at once",
		"<html>\n":                "unreadable watch event",
		eventLine("ODD", "a", ""): "its type is unknown",
	} {
		synctest.Test(t, func(t *testing.T) {
			w := faultyStreams(t, kube.WatchOptions{MaxRetries: 5}, func(int, *http.Request) (*http.Response, error) { return respond(200, body) })
			fails(t, w.end(), nil, "giving up", want)
			equal(t, len(w.delays()), 5)
			inRange(t, "relists", w.count(kube.WatchRelisted), 1, 5)
		})
	}
}

// Each stream brings a new version and then ends badly, at once or after a while.
func TestStreamsThatKeepFailingAreLoggedAndCauseFewLists(t *testing.T) {
	for name, line := range map[string]string{
		"an error": `{"type":"ERROR","object":{"code":500}}`, "an expiry": `{"type":"ERROR","object":{"code":410}}`, "no event": "upstream timeout",
	} {
		for _, lasts := range []time.Duration{0, time.Second, 6 * time.Second, 4 * time.Minute} {
			t.Run(fmt.Sprint(name, " after ", lasts), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					var version, lists atomic.Int32
					logs := defaultLog(t)
					testkit.Go(t, kube.NewCache(configMaps(faulty(t, func(req *http.Request) (*http.Response, error) {
						now := strconv.Itoa(int(version.Add(1)))
						if isWatch(req) {
							return streamOf(req, eventLine("BOOKMARK", "", now), lasts, line+"\n")
						}
						if isFullList(req) {
							lists.Add(1)
						}
						return respond(200, pageJSON(now, ""))
					})), nil).Run)
					pass(30 * time.Minute)
					inRange(t, "lists in half an hour", lists.Load(), 1, 100)
					inRange(t, "warnings in half an hour", linesWith(logs, "is failing"), 1, 30)
				})
			})
		}
	}
}

// streamOf sends first, then after a silence second, and stays open.
func streamOf(req *http.Request, first string, silence time.Duration, second string) (*http.Response, error) {
	return &http.Response{StatusCode: 200, Body: io.NopCloser(io.MultiReader(
		strings.NewReader(first), silentReader{req.Context(), silence, io.EOF},
		strings.NewReader(second), silentReader{req.Context(), time.Hour, io.EOF}))}, nil
}

// The server loses its history every hour, and something has changed only the fifth time.
func TestHiddenExpiryIsFoundSoonEveryTime(t *testing.T) {
	for name, stale := range map[string]roundTripper{
		"another error": func(*http.Request) (*http.Response, error) {
			return respond(200, `{"type":"ERROR","object":{"code":500}}`)
		},
		"closed at once": func(*http.Request) (*http.Response, error) { return respond(200, "") },
		"closed slowly":  func(req *http.Request) (*http.Response, error) { return slowly(req, "", 10*time.Second, io.EOF) },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				start := time.Now()
				w := startWatch(t, configMaps(faulty(t, func(req *http.Request) (*http.Response, error) {
					version := strconv.Itoa(10 + int(time.Since(start)/time.Hour))
					switch {
					case !isWatch(req) && version == "15":
						return respond(200, pageJSON(version, "", itemJSON("new", version)))
					case !isWatch(req):
						return respond(200, pageJSON(version, ""))
					case req.URL.Query().Get("resourceVersion") != version:
						return stale(req)
					}
					return slowly(req, "", time.Hour-time.Since(start)%time.Hour, io.EOF)
				})), kube.WatchOptions{})
				pass(5*time.Hour + time.Minute)
				equal(t, len(w.events), 1)
			})
		})
	}
}

func TestServerThatIgnoresAnExactVersionEndsTheWatch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		maps := configMaps(faulty(t, func(*http.Request) (*http.Response, error) {
			return respond(200, pageJSON("9", "", itemJSON("new", "8")))
		}))
		fails(t, startWatch(t, maps, kube.WatchOptions{ResourceVersion: "5"}).end(), kube.ErrExpired, `"9"`, `"5"`)
	})
}

func TestListWithoutAVersionHidesNoDeletion(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var lists atomic.Int32
		w := startWatch(t, configMaps(faulty(t, func(req *http.Request) (*http.Response, error) {
			switch {
			case isWatch(req):
				return hanging(req.Context(), eventLine("ADDED", "b", "4"))
			case lists.Add(1) == 1:
				return respond(200, pageJSON("", "", itemJSON("a", "3"), itemJSON("b", "4")))
			}
			return respond(200, pageJSON("", "", itemJSON("b", "4")))
		})), kube.WatchOptions{Relist: -1})
		pass(time.Minute)
		equal(t, len(w.events), 3)
		w.expect("ADDED a", "ADDED b", "DELETED a")
		inRange(t, "lists in a minute", lists.Load(), 2, 5)
	})
}

// During a check an object leaves the selector, and returns in a state that does not decode.
func TestCheckBringsBackNoDeletedState(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start, misfit := time.Now(), `{"metadata":{"name":"a","resourceVersion":"3"},"data":7}`
		w := startWatch(t, configMaps(faulty(t, func(req *http.Request) (*http.Response, error) {
			switch {
			case isWatch(req):
				return streamOf(req, "", 61*time.Second, eventLine("DELETED", "a", "2")+`{"type":"ADDED","object":`+misfit+"}\n")
			case time.Since(start) > 0:
				return slowly(req, pageJSON("3", "", misfit), 20*time.Second, io.EOF)
			}
			return respond(200, pageJSON("1", "", itemJSON("a", "1")))
		})), kube.WatchOptions{Relist: time.Minute})
		pass(100 * time.Second)
		w.expect("ADDED a", "DELETED a")
		equal(t, []int{len(w.events), w.count(kube.WatchRelisted), w.missed()}, []int{0, 1, 0})
	})
}

func TestWatchWaitsFiveMinutesAtMostAndEndsWithTheClient(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := faulty(t, func(*http.Request) (*http.Response, error) {
			return respond(503, "maintenance", "Retry-After", "86400")
		})
		w := startWatch(t, configMaps(c), kube.WatchOptions{})
		pass(6 * time.Minute)
		equal(t, w.delays(), []time.Duration{5 * time.Minute, 5 * time.Minute})
		closed := time.Now()
		c.Close()
		fails(t, w.end(), nil, "the client is closed")
		equal(t, time.Since(closed), 0)
	})
}

// Each of 12 pages after the first fails twice before it works.
func TestWatchRetriesAPageInPlace(t *testing.T) {
	for name, fault := range map[string]roundTripper{
		"throttled": func(*http.Request) (*http.Response, error) { return respond(429, "", "Retry-After", "1") },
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
					tokens.add(token)
					if token != "" && tokens.count(func(s string) bool { return s == token }) <= 2 {
						return fault(req)
					}
					if len(token) == 11 {
						return respond(200, pageJSON("5", "", itemJSON("last", "1")))
					}
					return respond(200, pageJSON("5", token+"x"))
				})), kube.WatchOptions{MaxRetries: 2})
				w.expect("ADDED last")
				equal(t, len(tokens.all()), 1+11*3)
			})
		})
	}
}

func TestWatchListsInOnePieceIfPagesKeepFailing(t *testing.T) {
	for name, second := range map[string]roundTripper{
		"expired": func(*http.Request) (*http.Response, error) { return respond(410, "too old") },
		"500":     func(*http.Request) (*http.Response, error) { return respond(500, "no") },
		"a cycle": func(*http.Request) (*http.Response, error) { return respond(200, pageJSON("1", "next")) },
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
						return respond(200, pageJSON("1", "next", itemJSON("gone by now", "1")))
					}
					return respond(200, pageJSON("2", "", itemJSON("a", "2")))
				})), kube.WatchOptions{SendSynced: true})
				pass(10 * time.Minute)
				w.expect("ADDED a", "SYNCED")
			})
		})
	}
}

func TestWatchKeepsItsLimitWhileTheServerIsBusy(t *testing.T) {
	for _, tc := range []struct {
		token string // of the page that fails
		code  int
	}{{"", 429}, {"", 503}, {"next", 429}} {
		synctest.Test(t, func(t *testing.T) {
			var limits journal[string]
			startWatch(t, configMaps(faulty(t, func(req *http.Request) (*http.Response, error) {
				limits.add(req.URL.Query().Get("limit"))
				if req.URL.Query().Get("continue") == tc.token {
					return respond(tc.code, "no")
				}
				return respond(200, pageJSON("1", "next"))
			})), kube.WatchOptions{})
			pass(time.Hour)
			equal(t, slices.Compact(limits.all()), []string{"500"})
		})
	}
}

func TestFailingChecksBackOffUpToRelist(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var lists journal[time.Time]
		startWatch(t, configMaps(faulty(t, func(req *http.Request) (*http.Response, error) {
			switch {
			case isWatch(req):
				return hanging(req.Context(), "")
			case isFullList(req):
				lists.add(time.Now())
				if len(lists.all()) > 1 {
					return respond(429, "slow down")
				}
			}
			return respond(200, pageJSON("1", ""))
		})), kube.WatchOptions{})
		pass(70 * time.Minute)
		inRange(t, "the checks in an hour", len(lists.all())-1, 6, 20)
		pass(24 * time.Hour)
		inRange(t, "the time since the last check", time.Since(lists.all()[len(lists.all())-1]), 0, 10*time.Minute)
	})
}

func TestNoRequestOfAWatchComesBeforeRetryAfter(t *testing.T) {
	for name, throttled := range map[string]func(*http.Request) bool{
		"all":            func(*http.Request) bool { return true },
		"checks":         isFullList,
		"streams":        isWatch,
		"one-item lists": func(req *http.Request) bool { return !isWatch(req) && !isFullList(req) },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var refusals journal[time.Time]
				start := time.Now()
				startWatch(t, configMaps(faulty(t, func(req *http.Request) (*http.Response, error) {
					if all := refusals.all(); len(all) > 0 {
						inRange(t, "the time since a 429", time.Since(all[len(all)-1]), 2*time.Minute, time.Hour)
					}
					switch {
					case time.Now().After(start) && throttled(req):
						refusals.add(time.Now())
						return respond(429, "slow down", "Retry-After", "120")
					case isWatch(req):
						return hanging(req.Context(), "")
					}
					return respond(200, pageJSON("1", ""))
				})), kube.WatchOptions{IdleTimeout: time.Minute})
				pass(time.Hour)
				inRange(t, "the refusals", len(refusals.all()), 5, 30)
			})
		})
	}
}

// All clients lose their streams at one moment. They then get a 410, or a 503 for 200 ms.
func TestListsAfterASharedFailureAreSpread(t *testing.T) {
	for expired, least := range map[bool]time.Duration{true: 500 * time.Millisecond, false: 10 * time.Second} {
		synctest.Test(t, func(t *testing.T) {
			var lists journal[time.Duration]
			cut := time.Now().Add(time.Minute)
			for range 100 {
				startWatch(t, configMaps(faulty(t, func(req *http.Request) (*http.Response, error) {
					switch since := time.Since(cut); {
					case since < 0 && isWatch(req):
						return slowly(req, "", -since, io.EOF)
					case since < 0:
						return respond(200, pageJSON("1", ""))
					case !expired && since < 200*time.Millisecond:
						return respond(503, "down")
					case expired && req.URL.Query().Get("resourceVersion") == "1":
						return respond(410, "too old", "Retry-After", "1")
					case isWatch(req):
						return hanging(req.Context(), "")
					case isFullList(req):
						lists.add(since)
					}
					return respond(200, pageJSON("2", ""))
				})), kube.WatchOptions{RetryDelay: 500 * time.Millisecond})
			}
			pass(2 * time.Minute)
			times := slices.Sorted(slices.Values(lists.all()))
			equal(t, len(times), 100)
			inRange(t, "the spread of the middle 80 lists", times[89]-times[10], least, time.Minute)
		})
	}
}

// A server that has restarted has lost its history, so the first stream gets a 410.
func TestExpiryAfterAnOutageRelistsAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var lag atomic.Int64
		var expired atomic.Pointer[time.Time]
		start := time.Now()
		startWatch(t, configMaps(faulty(t, func(req *http.Request) (*http.Response, error) {
			now := time.Now()
			switch {
			case now.Equal(start) && isWatch(req):
				return &http.Response{StatusCode: 200, Body: io.NopCloser(silentReader{req.Context(), time.Second, io.ErrUnexpectedEOF})}, nil
			case now.After(start) && now.Sub(start) < 2*time.Minute:
				return respond(503, "down")
			case isWatch(req) && expired.CompareAndSwap(nil, &now):
				return respond(200, `{"type":"ERROR","object":`+statusJSON(410, "Expired", "too old", "")+"}\n")
			case isWatch(req):
				return hanging(req.Context(), "")
			case isFullList(req) && expired.Load() != nil:
				lag.CompareAndSwap(0, int64(now.Sub(*expired.Load()))+1)
			}
			return respond(200, pageJSON("1", ""))
		})), kube.WatchOptions{})
		pass(5 * time.Minute)
		inRange(t, "the time from the 410 to the list", time.Duration(lag.Load()), 1, time.Second)
	})
}

// Whichever request keeps failing, and with whatever error, a list brings the change.
func TestNoStepFailsForEver(t *testing.T) {
	for step, failing := range map[string]func(*http.Request) bool{
		"the watch":           isWatch,
		"the one-item list":   func(req *http.Request) bool { return !isWatch(req) && !isFullList(req) },
		"a list at a version": func(req *http.Request) bool { return !isWatch(req) && req.URL.Query().Has("resourceVersion") },
	} {
		for _, code := range []int{400, 403, 404, 429, 500, 503} {
			t.Run(fmt.Sprint(step, " ", code), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					restored := false
					w := startWatch(t, configMaps(faulty(t, func(req *http.Request) (*http.Response, error) {
						switch {
						case !restored && isWatch(req):
							restored = true
							return slowly(req, "", time.Second, io.EOF)
						case !restored:
							return respond(200, pageJSON("900", "", itemJSON("old", "900")))
						case failing(req):
							return respond(code, "no")
						case isWatch(req):
							return slowly(req, "", 20*time.Second, io.EOF)
						}
						return respond(200, pageJSON("5", "", itemJSON("new", "5")))
					})), kube.WatchOptions{Relist: -1})
					pass(5 * time.Minute)
					w.expect("ADDED old", "DELETED old", "ADDED new")
				})
			})
		}
	}
}

func TestStreamsThatEndEarly(t *testing.T) {
	for _, lasts := range []time.Duration{0, 600 * time.Millisecond, 20 * time.Second, 4 * time.Minute} {
		t.Run(lasts.String(), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var lists atomic.Int32
				w := startWatch(t, configMaps(faulty(t, func(req *http.Request) (*http.Response, error) {
					if isWatch(req) {
						return slowly(req, "", lasts, io.EOF)
					}
					if isFullList(req) && lists.Add(1) > 1 {
						return respond(200, pageJSON("9", "", itemJSON("a", "9")))
					}
					return respond(200, pageJSON("9", ""))
				})), kube.WatchOptions{Relist: -1})
				pass(3*lasts + time.Second)
				w.expect("ADDED a")
				fails(t, errors.Join(w.problems.all()...), nil, "watch of v1 ConfigMap")
				pass(2 * time.Hour) // now the kind is quiet
				inRange(t, "lists in two hours", lists.Load(), 10, 18)
			})
		})
	}
}

func TestHeldHeadersDelayNoEvent(t *testing.T) {
	t.Parallel()
	p := testkit.Plane(t)
	relay, config := testkit.Relay(t, p, testkit.Config(t, p), true)
	config.Timeouts.Stream = 300 * time.Millisecond
	sent := spy(config)
	maps := configMaps(kubetest.Connect(t, config))
	relay.HoldHeaders(true)
	w := startWatch(t, maps, kube.WatchOptions{RetryDelay: time.Hour, MaxRetries: 1}) // any backoff would outlast the test
	eventually(t, "five streams", func() bool { return sent.count(isWatch) >= 5 })
	must(maps.Create(t.Context(), newMap("a")))(t)
	w.expect("ADDED a")
	equal(t, w.delays(), nil)
}

func TestOldVersionOnAnEventReplaysNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var from journal[string]
		w := startWatch(t, configMaps(faulty(t, func(req *http.Request) (*http.Response, error) {
			if !isWatch(req) {
				return respond(200, pageJSON("100", "", itemJSON("a", "9"), itemJSON("b", "50")))
			}
			from.add(req.URL.Query().Get("resourceVersion"))
			if len(from.all()) > 1 {
				return hanging(req.Context(), eventLine("ADDED", "c", "101"))
			}
			return respond(200, eventLine("MODIFIED", "b", "40")+eventLine("DELETED", "a", "9")+
				`{"type":"DELETED","object":{"metadata":{"name":"b","uid":"an earlier b","resourceVersion":"30"}}}`)
		})), kube.WatchOptions{})
		w.expect("ADDED a", "ADDED b", "DELETED a", "ADDED c")
		equal(t, from.all(), []string{"100", "100"})
	})
}

func TestThrottledStreamsLoseNoEvent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := faultyStreams(t, kube.WatchOptions{}, func(n int, req *http.Request) (*http.Response, error) {
			if n < 10 {
				return respond(429, "slow down")
			}
			return hanging(req.Context(), eventLine("ADDED", "a", "1")+eventLine("DELETED", "a", "2"))
		})
		pass(4 * time.Minute)
		w.expect("ADDED a", "DELETED a")
		equal(t, w.totals(), watchTotals{Errors: 9, Delays: 9})
	})
}

// waitForHeaders returns after d, or fails when the request ends.
func waitForHeaders(req *http.Request, d time.Duration) error {
	_, err := silentReader{req.Context(), d, nil}.Read(nil)
	return err
}

func TestWatchRequestsThatVanishAreAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		defaultLog(t)
		var vanishing atomic.Bool
		maps := configMaps(faulty(t, func(req *http.Request) (*http.Response, error) {
			switch {
			case !isWatch(req):
				return respond(200, pageJSON("1", ""))
			case vanishing.Load():
				return nil, waitForHeaders(req, time.Hour)
			}
			return hanging(req.Context(), "")
		}))
		vanishing.Store(true)
		cache, w := runCache(t, maps), startWatch(t, maps, kube.WatchOptions{MaxRetries: 3})
		pass(time.Minute)
		for range 600 {
			fails(t, cache.Err(), kube.ErrTimeout, "Timeouts.Stream")
			pass(time.Second)
		}
		fails(t, w.end(), kube.ErrTimeout, "giving up")
		vanishing.Store(false)
		pass(time.Minute)
		check(t, cache.Err())
	})
}

// The proxy sends the headers only when the server ends the stream, and drops all events.
func TestHeldHeadersAreNoOutageAndStopNoCheck(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		cache := kube.NewCache(configMaps(faulty(t, func(req *http.Request) (*http.Response, error) {
			switch {
			case isWatch(req):
				if err := waitForHeaders(req, must(time.ParseDuration(req.URL.Query().Get("timeoutSeconds")+"s"))(t)); err != nil {
					return nil, err
				}
				return respond(200, "")
			case time.Since(start) > 0:
				return respond(200, pageJSON("2", "", itemJSON("dropped", "2")))
			}
			return respond(200, pageJSON("1", ""))
		})), &kube.WatchOptions{MaxRetries: 1, OnError: func(err error) { t.Error(err) }})
		testkit.Go(t, cache.Run)
		for range 12 * 60 {
			pass(time.Second)
			check(t, cache.Err())
		}
		equal(t, cache.Len(), 1)
	})
}

func TestAFewThrottledResumesLeadToNoFullList(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var lists, resumes, streams atomic.Int32
		w := startWatch(t, configMaps(faulty(t, func(req *http.Request) (*http.Response, error) {
			switch {
			case isWatch(req) && streams.Add(1) == 1:
				return slowly(req, "", time.Second, io.EOF)
			case isWatch(req):
				return hanging(req.Context(), eventLine("ADDED", "a", "2"))
			case isFullList(req):
				lists.Add(1)
			case resumes.Add(1) <= 6:
				return respond(429, "slow down")
			}
			return respond(200, pageJSON("1", ""))
		})), kube.WatchOptions{})
		w.expect("ADDED a")
		pass(time.Minute)
		equal(t, lists.Load(), 1)
	})
}

func TestStreamsThatEndAtOnceWithProgressAreNoBusyLoop(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := faultyStreams(t, kube.WatchOptions{RetryDelay: time.Second}, func(n int, req *http.Request) (*http.Response, error) {
			if n > 1000 {
				return hanging(req.Context(), "")
			}
			return respond(200, eventLine("BOOKMARK", "", strconv.Itoa(n)))
		})
		pass(time.Minute)
		inRange(t, "streams in a minute", w.count(kube.WatchConnected), 30, 150)
	})
}

func TestCheckRepairsAMuteStream(t *testing.T) {
	t.Parallel()
	direct, through, relay := relayed(t, testkit.Plane(t), true)
	relay.Intercept(func(w http.ResponseWriter, req *http.Request) bool {
		if isWatch(req) {
			_ = http.NewResponseController(w).Flush()
			<-req.Context().Done()
		}
		return isWatch(req)
	})
	w := startWatch(t, configMaps(through), kube.WatchOptions{Relist: 100 * time.Millisecond, IdleTimeout: time.Second})
	w.connected(1)
	must(configMaps(direct).Create(t.Context(), newMap("a")))(t)
	w.expect("ADDED a")
	equal(t, w.missed(), 1)
}

func TestCheckSkipsNoEventAroundAnOutage(t *testing.T) {
	t.Parallel()
	direct, through, relay := relayed(t, testkit.Plane(t), true)
	maps, ctx := configMaps(direct), t.Context()
	w := startWatch(t, configMaps(through), kube.WatchOptions{Relist: 200 * time.Millisecond})
	comeAndGo := func() {
		must(maps.Create(ctx, newMap("a")))(t)
		check(t, maps.Delete(ctx, "a"))
	}
	w.connected(1)
	for _, code := range []int{503, 429, 500} {
		// The changes fall between the end of a stream and the lists that follow, which fail at first.
		once, failing := sync.OnceFunc(comeAndGo), refuse(5, code, func(req *http.Request) bool { return !isWatch(req) })
		relay.Intercept(func(rw http.ResponseWriter, req *http.Request) bool {
			if !isWatch(req) && !isFullList(req) {
				once()
			}
			return failing(rw, req)
		})
		relay.Cut()
		w.expect("ADDED a", "DELETED a")
		relists := w.count(kube.WatchRelisted)
		eventually(t, "a check", func() bool { return w.count(kube.WatchRelisted) > relists })
	}
	equal(t, w.missed(), 0)
}

// A slow check lists the state after a was deleted. The stream breaks before it brings that deletion,
// and resumes on restored storage, where a still exists and version 20 is used again.
func TestListFromBeforeARestoreDeletesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var lists atomic.Int32
		w := startWatch(t, configMaps(faulty(t, func(req *http.Request) (*http.Response, error) {
			switch restored := lists.Load() >= 2; {
			case restored && isWatch(req):
				return hanging(req.Context(), eventLine("MODIFIED", "a", "20"))
			case restored:
				return respond(200, pageJSON("20", "", itemJSON("a", "20")))
			case isWatch(req):
				return slowly(req, "", 61*time.Second, io.ErrUnexpectedEOF)
			case lists.Add(1) == 1:
				return respond(200, pageJSON("10", "", itemJSON("a", "10")))
			}
			return slowly(req, pageJSON("20", ""), 20*time.Second, io.EOF)
		})), kube.WatchOptions{Relist: time.Minute})
		pass(100 * time.Second)
		w.expect("ADDED a", "MODIFIED a")
		equal(t, len(w.events), 0)
		equal(t, w.totals(), watchTotals{Relists: 1})
	})
}

func TestCheckSkipsNoEventForASlowConsumer(t *testing.T) {
	t.Parallel()
	maps, ctx := configMaps(kubetest.Client(t)), t.Context()
	must(maps.Create(ctx, newMap("a", "n", "0")))(t)
	next, relists := 0, 0
	opts := &kube.WatchOptions{Relist: time.Second, IdleTimeout: time.Second, OnError: func(err error) { t.Error(err) }, OnReport: func(r kube.WatchReport) {
		if equal(t, r.Missed, 0); r.Type == kube.WatchRelisted {
			relists++
		}
		// The consumer is away for longer than both timers, while changes pile up.
		for n, start := 1, time.Now(); r.Type == kube.WatchConnected && next == 1 && time.Since(start) < 1500*time.Millisecond; n++ {
			must(maps.Apply(ctx, "m", newMap("a", "n", strconv.Itoa(n), "pad", strings.Repeat("x", 20<<10)), kube.Force()))(t)
		}
		if relists == 1 && r.Type == kube.WatchRelisted {
			check(t, maps.Delete(ctx, "a"))
		}
	}}
	for event, err := range maps.Watch(ctx, opts) {
		if check(t, err); event.Type == kube.Deleted {
			break
		}
		equal(t, event.Object.Data["n"], strconv.Itoa(next))
		next++
	}
}

// The list finds b before the stream, which is slow, has brought it. Only c was dropped.
func TestCheckWaitsForTheStream(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var from journal[string]
		checking := make(chan struct{})
		w := startWatch(t, configMaps(faulty(t, func(req *http.Request) (*http.Response, error) {
			switch {
			case len(from.all()) == 0 && !isWatch(req):
				return respond(200, pageJSON("10", ""))
			case isFullList(req):
				close(checking)
				fallthrough
			case !isWatch(req):
				return respond(200, pageJSON("20", "", itemJSON("b", "14"), itemJSON("c", "15")))
			}
			from.add(req.URL.Query().Get("resourceVersion"))
			if len(from.all()) > 1 {
				return hanging(req.Context(), "")
			}
			r, events := io.Pipe()
			context.AfterFunc(req.Context(), func() { _ = r.Close() })
			go func() {
				<-checking
				<-time.After(3 * time.Second)
				_, _ = io.WriteString(events, eventLine("ADDED", "a", "11")+eventLine("DELETED", "a", "12")+
					eventLine("ADDED", "b", "13")+eventLine("MODIFIED", "b", "14")+eventLine("MODIFIED", "b", "21"))
			}()
			return &http.Response{StatusCode: 200, Body: r}, nil
		})), kube.WatchOptions{Relist: time.Minute})
		equal(t, w.expect("ADDED a", "DELETED a", "ADDED b", "MODIFIED b", "MODIFIED b", "ADDED c").Object.Metadata.ResourceVersion, "15")
		pass(time.Second)
		equal(t, w.totals(), watchTotals{Relists: 1, Missed: 1})
		equal(t, from.all(), []string{"10", "21"})
		equal(t, len(w.events), 0)
	})
}

// fetchedPods returns how many pods the server has read from its cache or storage for lists.
func fetchedPods(t *testing.T, c *kube.Client) (total int) {
	resp := must(c.Do(must(http.NewRequestWithContext(t.Context(), "GET", "/metrics", nil))(t)))(t)
	defer func() { check(t, resp.Body.Close()) }()
	for line := range strings.Lines(string(must(io.ReadAll(resp.Body))(t))) {
		if strings.Contains(line, "_list_fetched_objects_total{") && strings.Contains(line, `pods"`) {
			total += int(must(strconv.ParseFloat(strings.TrimSpace(line[strings.LastIndex(line, " "):]), 64))(t))
		}
	}
	return total
}

func TestNodeAgentIsCheapForTheServer(t *testing.T) {
	t.Parallel()
	if os.Getenv("CONTROLPLANE_ETCD") == "" {
		t.Skip("needs $CONTROLPLANE_ETCD to name etcd 3.6, without which the server reads current lists from etcd")
	}
	c := kubetest.Connect(t, testkit.Config(t, testkit.OwnPlane(t)))
	testkit.NeedKubernetes(t, c, 31, "current lists from its cache")
	pods := kube.For[kube.Object](c, kube.Pods)
	fill(t, pods, 499, object(t, `{"spec":{"nodeName":"other","containers":[{"name":"a","image":"a"}]}}`))
	must(pods.Create(t.Context(), object(t, `{"metadata":{"name":"mine"},"spec":{"nodeName":"here","containers":[{"name":"a","image":"a"}]}}`)))(t)
	before := fetchedPods(t, c)
	w := startWatch(t, pods.AllNamespaces().WithField("spec.nodeName", "here"), kube.WatchOptions{ServerTimeout: time.Second, Relist: 2500 * time.Millisecond})
	w.expect("ADDED mine")
	for n := range 8 {
		w.connected(n + 1)
		must(pods.Patch(t.Context(), "mine", merge(`{"metadata":{"labels":{"n":"`+strconv.Itoa(n)+`"}}}`)))(t)
		w.expect("MODIFIED mine")
	}
	fetched, totals, streams := fetchedPods(t, c)-before, w.totals(), w.count(kube.WatchConnected)
	t.Logf("%d streams and %d checks made the server fetch %d pods", streams, totals.Relists, fetched)
	inRange(t, "checks", totals.Relists, 1, streams)
	// Each stream and each check costs a list of one pod, and one of each may be under way.
	inRange(t, "pods fetched", fetched, 1, streams+totals.Relists+2)
	equal(t, totals, watchTotals{Relists: totals.Relists})
}

// Events come every second, while the lists of the checks are slow or fail.
func TestNoEventWaitsForACheck(t *testing.T) {
	for name, tc := range map[string]struct {
		lastPage roundTripper
		works    bool
	}{
		"slow": {works: true, lastPage: func(req *http.Request) (*http.Response, error) {
			return slowly(req, pageJSON("1", ""), 25*time.Second, io.EOF)
		}},
		"throttled": {lastPage: func(*http.Request) (*http.Response, error) { return respond(429, "slow down") }},
		"hanging":   {lastPage: func(req *http.Request) (*http.Response, error) { return hanging(req.Context(), "") }},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var version atomic.Int32
				version.Store(1)
				r, events := io.Pipe()
				w := startWatch(t, configMaps(faulty(t, func(req *http.Request) (*http.Response, error) {
					switch now := strconv.Itoa(int(version.Load())); {
					case isWatch(req):
						context.AfterFunc(req.Context(), func() { _ = r.Close() })
						return &http.Response{StatusCode: 200, Body: r}, nil
					case now == "1":
						return respond(200, pageJSON(now, "", itemJSON("a", now)))
					case req.URL.Query().Has("limit") && !req.URL.Query().Has("continue"):
						return respond(200, pageJSON(now, "next", itemJSON("a", now)))
					}
					return tc.lastPage(req)
				})), kube.WatchOptions{Relist: time.Minute, MaxRetries: 1})
				w.expect("ADDED a")
				for range 100 {
					pass(time.Second)
					sent := time.Now()
					must(io.WriteString(events, eventLine("MODIFIED", "a", strconv.Itoa(int(version.Add(1))))))(t)
					w.expect("MODIFIED a")
					equal(t, time.Since(sent), 0)
				}
				got := w.totals()
				equal(t, got, watchTotals{Errors: got.Errors, Relists: got.Relists})
				equal(t, [2]bool{got.Relists > 0, got.Errors > 0}, [2]bool{tc.works, !tc.works})
			})
		})
	}
}

func TestWatchNoticesWipedStorage(t *testing.T) {
	t.Parallel()
	p, ctx := testkit.OwnPlane(t), t.Context()
	direct, through, relay := relayed(t, p, true)
	maps := configMaps(direct).InNamespace("default")
	filler := kube.For[kube.Object](direct, kube.Secrets).InNamespace("default")
	fill(t, filler, 100, kube.Object{})
	must(maps.Create(ctx, newMap("a")))(t)
	w := startWatch(t, configMaps(through).InNamespace("default"), kube.WatchOptions{Relist: -1})
	w.expect("ADDED a")
	w.connected(1)
	during(relay, func() { // the new version is behind the watch's
		check(t, errors.Join(p.Wipe(), p.Restart(ctx)))
		must(maps.Create(ctx, newMap("b")))(t)
	})
	w.expect("DELETED a", "ADDED b")

	fill(t, filler, 100, kube.Object{})
	must(maps.Create(ctx, newMap("c")))(t)
	w.expect("ADDED c")
	relay.Intercept(refuse(1<<30, 503, func(*http.Request) bool { return true }))
	check(t, errors.Join(p.Wipe(), p.Restart(ctx)))
	must(maps.Create(ctx, newMap("d")))(t)
	fill(t, filler, 200, kube.Object{}) // now it has passed the watch's, so resuming succeeds
	relay.Intercept(nil)
	w.expect("DELETED b", "DELETED c", "ADDED d")
}
