package kube

import "cmp"

var (
	BuiltinKinds = builtinKinds
	PodConfig    = podConfig
)

// YAMLToJSON shows what the parser read.
func YAMLToJSON(data []byte) (string, error) {
	root, err := parseYAML(data)
	if err != nil {
		return "", err
	}
	text, err := root.toJSON()
	return string(text), err
}

// Decode reads an object as the verbs do, but adds no kind.
func Decode[T any](c *Client, data []byte) (T, error) { return For[T](c, Kind{}).parse(data) }

// CheckDecodes checks an object as a watch does.
func CheckDecodes[T any](c *Client, data []byte) error {
	r := For[T](c, Kind{})
	p := r.pruner()
	if err := p.readObject(data); err != nil {
		return err
	}
	return r.checkDecodes(Key{}, string(p.pruned))
}

var DiffOps = diffOps

// Merged returns the object that Update would write for a change to a custom resource, without a server.
func Merged[T any](stored Object, change func(*T)) (Object, error) {
	r := For[T](&Client{}, Kind{Group: "example.com"})
	body, err := encode(stored)
	p := r.pruner()
	if err := cmp.Or(err, p.readObject(body)); err != nil {
		return nil, err
	}
	e, _, err := updater[T]{r: r, change: func(obj *T) error { change(obj); return nil }}.merge(&p.item)
	if err != nil {
		return nil, err
	}
	return toObject(e.merged)
}

// InFieldTable reports whether the table of fields has a kind.
func InFieldTable(k Kind) bool {
	_, found := fieldsOf(k)
	return found
}

// Dropped returns the path of a change to a custom resource that a response lacks, or "".
func Dropped(subresource string, old, sent, got Object) string {
	c := comparer{scope: scope{subresource: subresource}}
	if old != nil {
		c.zeroMatters = func(string) bool { return false }
	}
	return c.droppedMember("", old, sent, got)
}
