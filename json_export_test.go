package kube

// CheckDecodes checks an object as a watch does.
func CheckDecodes[T any](c *Client, data []byte) error {
	r := For[T](c, Kind{})
	p := r.pruner()
	if err := p.readObject(data); err != nil {
		return err
	}
	return r.checkDecodes(Key{}, string(p.pruned))
}
