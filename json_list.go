package kube

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"io"
)

type listMeta struct {
	Continue        string `json:"continue"`
	ResourceVersion string `json:"resourceVersion"`
}

// readList reads a whole list from src, and calls onMeta for its metadata and visit
// for each item, as they arrive.
func (p *pruner) readList(src io.Reader, onMeta func(listMeta), visit func(*item) error) (listMeta, error) {
	p.scanner = scanner{src: src, buf: p.buf[:0]}
	meta := p.list(onMeta, func() {
		if err := visit(&p.item); err != nil {
			p.fail(err)
		}
	})
	return meta, p.finish()
}

// list reads a list object, whose members may come in any order, or a bare array.
func (p *pruner) list(onMeta func(listMeta), visit func()) (meta listMeta) {
	if p.peek() == '[' {
		p.items(visit)
		return meta
	}
	isList := false
	for more := p.open('{', '}'); more; more = p.more('}') {
		switch string(unquote(p.scanner.key())) {
		case "items":
			isList = true
			p.items(visit)
		case "kind":
			isList = bytes.HasSuffix(unquote(p.raw()), []byte("List")) || isList
		case "metadata":
			if json.Unmarshal(p.raw(), &meta) != nil {
				p.fail(errors.New("the list's metadata is malformed"))
			} else {
				onMeta(meta)
			}
		default:
			p.skip()
		}
	}
	if !isList {
		p.fail(errors.New("the answer is not a list"))
	}
	return meta
}

func (p *pruner) items(visit func()) {
	if p.peek() == 'n' {
		p.skip()
		return
	}
	for more := p.open('[', ']'); more; more = p.more(']') {
		p.release()
		if p.object(); p.err == nil {
			visit()
		}
	}
}

// watchLine reads one line of a watch.
func (p *pruner) watchLine(line []byte) (typ EventType, err error) {
	p.scanner, p.found = scanner{buf: line}, [metaFieldCount][]byte{}
	for more := p.open('{', '}'); more; more = p.more('}') {
		switch string(unquote(p.scanner.key())) {
		case "type":
			typ = EventType(unquote(p.raw()))
		case "object":
			p.object()
		default:
			p.skip()
		}
	}
	switch err := p.finish(); {
	case err != nil:
		return "", err
	case typ == "ERROR" || typ == "BOOKMARK":
	case typ != Added && typ != Modified && typ != Deleted:
		return "", errors.New("its type is unknown")
	case p.found[atName] == nil:
		return "", errors.New("its object has no name")
	}
	return typ, nil
}

// wholeLines is like bufio.ScanLines, but drops a last line that was cut off, and
// does not search a long line from its start after every read.
func wholeLines() bufio.SplitFunc {
	searched := 0
	return func(data []byte, atEOF bool) (advance int, token []byte, err error) {
		if i := bytes.IndexByte(data[searched:], '\n'); i >= 0 {
			end := searched + i
			searched = 0
			return end + 1, data[:end], nil
		}
		if searched = len(data); atEOF && json.Valid(data) {
			searched = 0
			return len(data), data, nil
		}
		return 0, nil, nil
	}
}
