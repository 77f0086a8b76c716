package kube

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"unicode/utf8"
)

const (
	maxManifestSize   = 128 << 20
	maxManifestDepth  = 200
	maxManifestValues = 20_000_000
)

// ParseManifest returns the objects that kubectl finds in YAML or JSON text, in
// order. The text may hold several documents, or JSON objects one after another.
// Empty documents are skipped, and a List or a typed list such as a RoleList gives
// its items. Every object must have an apiVersion and a kind.
//
// As in kubectl, scalars follow YAML 1.1: without quotes, no and off are booleans,
// and 0644 is octal. An error names the document, the line and the cause, and
// quotes no value. The text is limited to 128 MiB; docs/manifests.md has the other limits.
func ParseManifest(data []byte) ([]Object, error) {
	text, err := manifestText(data)
	if err != nil {
		return nil, fmt.Errorf("kube: manifest: %w", err)
	}
	p := &yamlParser{src: text, limits: yamlLimits{maxManifestDepth, maxManifestValues, 2 * maxManifestSize}}
	var objects []Object
	for document := 1; !p.atEnd(); document++ {
		root, err := p.nextDocument()
		if err == nil && root.kind != nullKind {
			objects, err = appendObjects(objects, root, typeMeta{})
		}
		if err != nil {
			return nil, fmt.Errorf("kube: manifest: document %d, %w", document, err)
		}
	}
	return objects, nil
}

// manifestText prepares a manifest for the YAML parser. Every line keeps its number.
func manifestText(data []byte) (string, error) {
	if len(data) > maxManifestSize {
		return "", errors.New("it is larger than 128 MiB")
	}
	text, _, err := decodeText(data)
	if err != nil {
		return "", err
	}
	// Files that were joined keep their byte order marks.
	text = strings.ReplaceAll(withLineFeeds(text), "\n\ufeff", "\n")
	// Strings in JSON may hold characters that YAML allows only as escapes.
	if strings.ContainsFunc(text, func(r rune) bool { return !isYAMLSafe(r) }) && isJSONStream(text) {
		text = string(escapeForYAML([]byte(text)))
	}
	// kubectl ends the last line, which shows in a block scalar.
	if !strings.HasSuffix(text, "\n") {
		text += "\n"
	}
	return text, nil
}

func isJSONStream(text string) bool {
	for decoder := json.NewDecoder(strings.NewReader(text)); ; {
		if err := decoder.Decode(&struct{}{}); err != nil {
			return errors.Is(err, io.EOF) && utf8.ValidString(text)
		}
	}
}

type typeMeta struct {
	APIVersion string `yaml:"apiVersion"`
	Kind       string `yaml:"kind"`
}

// appendObjects appends the object that value holds or, if that is a list, its
// items. An object with neither an apiVersion nor a kind gets the implied ones.
func appendObjects(objects []Object, value *yamlValue, implied typeMeta) ([]Object, error) {
	meta, err := readTypeMeta(value, implied)
	if err != nil {
		return nil, err
	}
	// kubectl takes anything with items for a list, and so loses a custom resource that has such a field.
	itemKind, endsInList := strings.CutSuffix(meta.Kind, "List")
	if _, items := value.member("items"); items != nil && (endsInList || !hasName(value)) {
		return appendItems(objects, items, typeMeta{meta.APIVersion, itemKind})
	}
	tree, err := value.tree()
	if err != nil {
		return nil, err
	}
	obj := tree.(map[string]any)
	obj["apiVersion"], obj["kind"] = meta.APIVersion, meta.Kind
	return append(objects, obj), nil
}

func hasName(object *yamlValue) bool {
	_, metadata := object.member("metadata")
	if metadata == nil || metadata.kind != mapKind {
		return false
	}
	_, name := metadata.member("name")
	return name != nil
}

func appendItems(objects []Object, items *yamlValue, implied typeMeta) (_ []Object, err error) {
	if items.kind != listKind && items.kind != nullKind {
		return nil, fmt.Errorf("line %d: items must be a list, not %s", items.line, items.kind)
	}
	for _, item := range items.items {
		if objects, err = appendObjects(objects, item, implied); err != nil {
			return nil, err
		}
	}
	return objects, nil
}

func readTypeMeta(value *yamlValue, implied typeMeta) (meta typeMeta, err error) {
	if value.kind != mapKind {
		return meta, fmt.Errorf("line %d: expected an object with an apiVersion and a kind, not %s", value.line, value.kind)
	}
	if err := value.decodeMembers(valueOf(&meta)); err != nil {
		return meta, err
	}
	if meta == (typeMeta{}) {
		meta = implied
	}
	switch {
	case meta.Kind == "":
		return meta, fmt.Errorf("line %d: the object has no kind", value.line)
	case meta.APIVersion == "":
		return meta, fmt.Errorf("line %d: the object has no apiVersion", value.line)
	}
	return meta, nil
}
