// Package recipes holds the code of docs/recipes.md, one recipe in each file, for you to
// copy. The recipes for metrics and tracing need other modules, and are in compare/recipes.
package recipes
