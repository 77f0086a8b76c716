package kube

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
)

// A liveFile is a small file that may be replaced at any time. Without a path it is
// fixed text. The file is read for each request, which costs little, and cannot miss
// a change as a check of its timestamp could.
type liveFile struct {
	path string
	mu   sync.Mutex
	last string
}

func openLiveFile(what, path, fallback string) (*liveFile, error) {
	f := &liveFile{path: path, last: fallback}
	if err := f.refresh(); err != nil && fallback == "" {
		return nil, fmt.Errorf("%s: %w", what, err)
	}
	return f, nil
}

// read returns the last content while the file is missing or empty, as it may be
// in the middle of a rotation.
func (f *liveFile) read() string {
	f.mu.Lock()
	defer f.mu.Unlock()
	_ = f.refresh()
	return f.last
}

func (f *liveFile) refresh() error {
	if f.path == "" {
		return nil
	}
	data, err := readFile(f.path)
	if err != nil {
		return err
	}
	text := strings.TrimSpace(string(data))
	if text == "" {
		return fmt.Errorf("%s is empty", f.path)
	}
	f.last = text
	return nil
}

const maxFileSize = 16 << 20

var errFileTooLarge = errors.New("it is larger than 16 MiB")

func readFile(path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = f.Close() }()
	data, err := io.ReadAll(io.LimitReader(f, maxFileSize+1))
	if len(data) > maxFileSize {
		return nil, fmt.Errorf("%s: %w", path, errFileTooLarge)
	}
	return data, err
}
