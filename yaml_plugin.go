package kube

// yamlToJSON converts the output of a credential plugin. See yamlConverter.
func (*pluginRunner) yamlToJSON(output []byte) ([]byte, error) {
	root, err := parseYAML(output)
	if err != nil {
		return nil, err
	}
	return root.toJSON()
}
