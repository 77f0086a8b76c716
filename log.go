package kube

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"
)

// This file decides what is logged, where, and how often. No other file writes to a slog.Logger.

const (
	repeatInterval = time.Minute      // between two warnings with the same message and cause
	maxCauses      = 100              // remembered for each message
	briefOutage    = 15 * time.Second // a shorter one gets no warning
)

// A logger writes to Config.Logger. Without one, it writes warnings to slog.Default, and nothing
// else. Copies of a logger share the memory of what was logged.
type logger struct {
	configured *slog.Logger // nil if the Config has none
	// hasOnError is set in a copy whose warnings also go to an OnError, which then takes
	// the place of slog.Default.
	hasOnError bool
	attrs      []any
	history    *logHistory
}

func newLogger(configured *slog.Logger) logger {
	return logger{configured: configured, history: &logHistory{loggedAt: map[string]map[string]time.Time{}}}
}

// with returns a logger that adds attrs to each line.
func (l logger) with(attrs ...any) logger {
	l.attrs = slices.Concat(l.attrs, attrs)
	return l
}

// enabled reports whether Config.Logger takes lines of a level.
func (l logger) enabled(ctx context.Context, level slog.Level) bool {
	return l.configured != nil && l.configured.Enabled(ctx, level)
}

// debug logs a routine step, to Config.Logger only.
func (l logger) debug(ctx context.Context, message string, attrs ...any) {
	if l.enabled(ctx, slog.LevelDebug) {
		l.write(ctx, slog.LevelDebug, message, attrs)
	}
}

// info logs a rare step, to Config.Logger only.
func (l logger) info(ctx context.Context, message string, attrs ...any) {
	if l.configured != nil {
		l.write(ctx, slog.LevelInfo, message, attrs)
	}
}

// warn logs a problem at most once a minute for each cause, and reports whether it did. The
// message must be a constant. The cause names what the problem is about, such as an object,
// and is not printed.
func (l logger) warn(ctx context.Context, message, cause string, attrs ...any) bool {
	return l.warnEvery(ctx, repeatInterval, message, cause, attrs...)
}

func (l logger) warnEvery(ctx context.Context, interval time.Duration, message, cause string, attrs ...any) bool {
	if l.configured == nil && l.hasOnError {
		return false
	}
	due, last := l.history.admit(message, cause, interval)
	if last {
		attrs = append(attrs, "note", "more warnings like this one are left out for up to a minute")
	}
	if due {
		l.write(ctx, slog.LevelWarn, message, attrs)
	}
	return due
}

func (l logger) write(ctx context.Context, level slog.Level, message string, attrs []any) {
	to := l.configured
	if to == nil {
		to, message = slog.Default(), "kube: "+message
	}
	to.Log(ctx, level, message, slices.Concat(l.attrs, attrs)...)
}

// A logHistory remembers when each warning was last logged. Each message has its own limit,
// so that a flood of one hides no other.
type logHistory struct {
	mu       sync.Mutex
	loggedAt map[string]map[string]time.Time // by message and cause
}

// admit reports whether a warning is due, and whether it is the last cause that the history has room for.
func (h *logHistory) admit(message, cause string, interval time.Duration) (due, last bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.loggedAt[message] == nil {
		h.loggedAt[message] = map[string]time.Time{}
	}
	causes := h.loggedAt[message]
	if at, seen := causes[cause]; seen && time.Since(at) < interval {
		return false, false
	}
	if len(causes) == maxCauses {
		maps.DeleteFunc(causes, func(_ string, at time.Time) bool { return time.Since(at) >= repeatInterval })
	}
	if len(causes) == maxCauses {
		return false, false
	}
	causes[cause] = time.Now()
	return true, len(causes) == maxCauses
}

// An outageLog warns of something that keeps failing and being retried, and tells when that is over.
type outageLog struct {
	log    logger
	what   string // a constant, such as "watch"
	cause  string
	warned bool
}

func (o *outageLog) failing(ctx context.Context, since time.Time, err error) {
	if time.Since(since) >= briefOutage && o.log.warn(ctx, o.what+" is failing, and keeps retrying", o.cause, "since", since, "error", err) {
		o.warned = true
	}
}

func (o *outageLog) over(ctx context.Context) {
	if o.warned {
		o.log.write(ctx, slog.LevelInfo, o.what+" works again", nil)
		o.warned = false
	}
}
