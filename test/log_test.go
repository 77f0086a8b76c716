package kube_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kube/kube"
	"github.com/kube/kube/internal/testkit"
)

func linesWith(logs *logbook, text string) int {
	return logs.count(func(line string) bool { return strings.Contains(line, text) })
}

// warner returns a client whose server warns of the name of each object that is read.
func warner(t *testing.T) kube.Resource[configMap] {
	return configMaps(faulty(t, func(req *http.Request) (*http.Response, error) {
		name := req.URL.Path[strings.LastIndex(req.URL.Path, "/")+1:]
		return respond(200, itemJSON(name, "1"), "Warning", `299 - "`+name+` is deprecated"`)
	}))
}

func TestEachServerWarningIsLoggedOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		logs, maps := defaultLog(t), warner(t)
		for range 10 {
			must(maps.Get(t.Context(), "a"))(t)
			must(maps.Get(t.Context(), "b"))(t)
			pass(time.Hour)
		}
		equal(t, []int{linesWith(logs, "a is deprecated"), linesWith(logs, "b is deprecated"), len(logs.all())}, []int{1, 1, 2})
	})
}

func TestManyCausesAreNoFloodAndHideNothingLater(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		logs, maps := defaultLog(t), warner(t)
		for i := range 2000 {
			must(maps.Get(t.Context(), strconv.Itoa(i)))(t)
		}
		inRange(t, "lines", len(logs.all()), 1, 100)
		equal(t, linesWith(logs, "left out"), 1)
		pass(time.Minute)
		must(maps.Get(t.Context(), "later"))(t)
		equal(t, linesWith(logs, "later is deprecated"), 1)
	})
}

func TestObjectsThatKeepChangingAndDoNotFitGetALineAMinute(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		logs := defaultLog(t)
		maps, send := scripted(t, kube.ConfigMaps)
		testkit.Go(t, kube.NewCache(kube.As[struct{ Metadata struct{ Name int } }](maps), untiring).Run)
		for version := range 300 {
			send("MODIFIED", fmt.Sprint("o", version%2), version+1)
			pass(time.Second)
		}
		equal(t, []int{linesWith(logs, "o0 does not fit"), linesWith(logs, "o1 does not fit"), len(logs.all())}, []int{5, 5, 10})
	})
}

func TestServerThatGoesAwayIsLoggedAsOneOutage(t *testing.T) {
	for lasts, want := range map[time.Duration][]string{
		12 * time.Second: nil,
		time.Minute:      {"watch is failing", "watch works again"},
	} {
		t.Run(lasts.String(), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				logs, gone := defaultLog(t), time.Now().Add(time.Minute)
				c := faulty(t, func(req *http.Request) (*http.Response, error) {
					switch away := time.Since(gone); {
					case away >= 0 && away < lasts:
						return nil, errors.New("connection refused")
					case !isWatch(req):
						return respond(200, pageJSON("1", ""))
					case away < 0:
						return slowly(req, "", -away, io.ErrUnexpectedEOF)
					}
					return hanging(req.Context(), "")
				})
				testkit.Go(t, kube.NewCache(configMaps(c), nil).Run)
				pass(4 * time.Minute)
				contains(t, logs.String(), want...)
				if len(logs.all()) != len(want) {
					t.Errorf("want only the lines %q, got:\n%s", want, logs)
				}
			})
		})
	}
}

func TestWaitForACacheThatNobodyRunsIsLogged(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		logs := defaultLog(t)
		secrets, _ := scripted(t, kube.Secrets)
		cache := kube.NewCache(secrets, untiring)
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		fails(t, cache.WaitSynced(ctx), context.DeadlineExceeded, "Run has not been called")
		contains(t, logs.String(), "Run has not been called", "Secret")

		testkit.Go(t, cache.Run)
		check(t, cache.WaitSynced(t.Context()))
		pass(time.Hour)
		equal(t, len(logs.all()), 1)
	})
}
