package kube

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
