package kube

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

// Merged returns the object that Update would write for a change, without a server.
func Merged[T any](stored Object, keepZeros bool, change func(*T)) (Object, error) {
	body, err := encode(stored)
	if err != nil {
		return nil, err
	}
	u := updater[T]{r: For[T](&Client{}, Kind{}), opts: options{keepZeros: keepZeros}, change: func(obj *T) error { change(obj); return nil }}
	e, err := u.edit(body, stored)
	return e.merged, err
}
