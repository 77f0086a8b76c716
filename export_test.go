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
