package kube

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strconv"
)

// This file cuts JSON down to the fields that a Go type declares. A pruner copies what the type's
// shape wants from each object of a response, and records the metadata that the library needs.

// A metaField is a part of an object that the library needs, whatever T declares.
type metaField int

const (
	elsewhere metaField = iota
	atRoot
	atMetadata
	atKind
	atAPIVersion
	atName
	atNamespace
	atUID
	atVersion
	atGeneration
	atDeletion
	atGracePeriod
	atFinalizers
	atAnnotations
	metaFieldCount
)

func (p metaField) child(key []byte) metaField {
	switch p {
	case atRoot:
		switch string(key) {
		case "kind":
			return atKind
		case "apiVersion":
			return atAPIVersion
		case "metadata":
			return atMetadata
		}
	case atMetadata:
		switch string(key) {
		case "name":
			return atName
		case "namespace":
			return atNamespace
		case "uid":
			return atUID
		case "resourceVersion":
			return atVersion
		case "generation":
			return atGeneration
		case "deletionTimestamp":
			return atDeletion
		case "deletionGracePeriodSeconds":
			return atGracePeriod
		case "finalizers":
			return atFinalizers
		case "annotations":
			return atAnnotations
		}
	}
	return elsewhere
}

// An item is one object from the server. Its bytes belong to the pruner that
// read it, and are valid until the pruner reads the next object.
type item struct {
	pruned []byte                 // the object without what T does not declare
	found  [metaFieldCount][]byte // the JSON of each metaField; atRoot has the whole object
}

func (it *item) text(at metaField) string { return string(unquote(it.found[at])) }
func (it *item) key() Key                 { return Key{it.text(atNamespace), it.text(atName)} }
func (it *item) deleting() bool           { return len(unquote(it.found[atDeletion])) > 0 }

// number returns zero for a field that is absent.
func (it *item) number(at metaField) (n int64) {
	if text := it.found[at]; text != nil {
		n, _ = strconv.ParseInt(string(text), 10, 64)
	}
	return n
}

// A pruner reads objects, and in the same pass cuts them down to a shape.
type pruner struct {
	scanner
	item
	shape *shape
	kind  Kind // for objects that come without kind and apiVersion
}

// readObject reads text, which must be one object, into p.item.
func (p *pruner) readObject(text []byte) error {
	p.scanner = scanner{buf: text}
	p.object()
	return p.finish()
}

// object reads the next value, which must be an object, into p.item.
func (p *pruner) object() {
	if p.peek() != '{' {
		p.unexpected("an object")
		return
	}
	p.item = item{pruned: p.pruned[:0]}
	outer := p.depth
	p.depth = 0
	p.keep(p.shape, atRoot)
	p.depth = outer
	if len(p.found[atRoot]) > maxObjectSize {
		p.fail(errTooLarge)
	}
	if p.err == nil && p.kind.Name != "" {
		// Items of built-in lists have no kind, and metadata-only ones have another.
		partial := string(unquote(p.found[atKind])) == "PartialObjectMetadata"
		p.addMember("kind", p.kind.Name, partial || p.found[atKind] == nil)
		p.addMember("apiVersion", p.kind.APIVersion(), partial || p.found[atAPIVersion] == nil)
	}
}

// addMember adds a member at the end of the pruned object, where it overrides an earlier one.
func (p *pruner) addMember(key, value string, needed bool) {
	if _, wanted := p.shape.member([]byte(key)); !needed || !wanted {
		return
	}
	p.pruned = p.pruned[:len(p.pruned)-1]
	if inside := (scanner{buf: p.pruned[1:]}); inside.peek() != 0 {
		p.pruned = append(p.pruned, ',')
	}
	quoted, _ := json.Marshal(value) // a string always encodes
	p.pruned = fmt.Appendf(p.pruned, `"%s":%s}`, key, quoted)
}

// keep reads one value and appends what sh wants of it to p.pruned.
func (p *pruner) keep(sh *shape, at metaField) {
	c := p.peek()
	start := p.pos
	switch {
	case c == '{' && (sh.isStruct() || sh.element() != nil):
		p.keepMembers(sh, at)
	case c == '[' && sh.element() != nil:
		p.pruned = append(p.pruned, '[')
		for more := p.open('[', ']'); more; more = p.more(']') {
			p.separate()
			p.keep(sh.elem, elsewhere)
		}
		p.pruned = append(p.pruned, ']')
	default:
		p.discard(at)
		p.pruned = append(p.pruned, p.buf[start:p.pos]...)
	}
	p.found[at] = p.buf[start:p.pos]
}

func (p *pruner) keepMembers(sh *shape, at metaField) {
	p.pruned = append(p.pruned, '{')
	for more := p.open('{', '}'); more; more = p.more('}') {
		quoted := p.scanner.key()
		key := unquote(quoted)
		if f, wanted := sh.member(key); wanted {
			p.separate()
			p.pruned = append(append(p.pruned, quoted...), ':')
			p.keep(f.shape, at.child(key))
		} else {
			p.discard(at.child(key))
		}
	}
	p.pruned = append(p.pruned, '}')
}

// separate appends a comma, unless an object or array has just been opened.
func (p *pruner) separate() {
	if last := p.pruned[len(p.pruned)-1]; last != '{' && last != '[' {
		p.pruned = append(p.pruned, ',')
	}
}

// discard reads one value and only records the metaFields in it.
func (p *pruner) discard(at metaField) {
	if at != atRoot && at != atMetadata || p.peek() != '{' {
		p.found[at] = p.raw()
		return
	}
	for more := p.open('{', '}'); more; more = p.more('}') {
		p.discard(at.child(unquote(p.scanner.key())))
	}
}

func (s scope) pruner() *pruner { return &pruner{shape: s.shape, kind: s.kind} }

// prune reads a whole object. The item is valid until the scratch is used again.
func (s scope) prune(space *scratch, body []byte) (*item, error) {
	p := s.pruner()
	p.pruned = space.pruned
	if err := p.readObject(body); err != nil {
		return nil, fmt.Errorf("kube: reading a %s: %w", s.kind, err)
	}
	space.pruned = p.pruned
	return &p.item, nil
}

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
		p.fail(errors.New("the response is not a list"))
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
		p.object()
		if p.err == nil {
			visit()
		}
	}
}
