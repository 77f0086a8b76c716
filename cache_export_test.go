package kube

// ServerSelects shows how a cache of r predicts the server's selection.
func ServerSelects[T any](r Resource[T], object []byte) bool {
	return NewCache(r, nil).store.serverSelects(object)
}
