package kube

import (
	"bytes"
	"encoding/json"
	"fmt"
)

// convert copies one Go value into another by way of JSON.
func convert(from, to any) error {
	data, err := json.Marshal(from)
	if err != nil {
		return err
	}
	return json.Unmarshal(data, to)
}

// toObject returns v as JSON sees it, sharing no memory with v.
func toObject(v any) (Object, error) {
	tree, err := toTree(v)
	if err != nil {
		return nil, fmt.Errorf("kube: encoding %T: %w", v, err)
	}
	members, ok := tree.(map[string]any)
	if !ok {
		return nil, fmt.Errorf("kube: this %T does not encode as a JSON object; pass JSON text as a json.RawMessage", v)
	}
	return members, nil
}

func toTree(v any) (any, error) {
	data, err := json.Marshal(v)
	if err != nil {
		return nil, err
	}
	return parseTree(data)
}

// toBody is toObject for a value to send. It refuses fields without a json tag,
// which can be read, but which the server would drop without an error.
func toBody(sh *shape, v any) (obj Object, err error) {
	if obj, err = toObject(v); err == nil && sh != nil {
		_, err = merge(sh, "", nil, nil, map[string]any(obj))
	}
	return obj, err
}

// encode is json.Marshal without the escaping of HTML, which makes "<" six bytes
// and can push a legal object past the server's limit on bodies.
func encode(v any) ([]byte, error) {
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(v); err != nil {
		return nil, fmt.Errorf("kube: encoding a request: %w", err)
	}
	return bytes.TrimSuffix(out.Bytes(), []byte("\n")), nil
}
