// Package recipes holds the recipes of docs/recipes.md that need other modules, for you
// to copy. Their tests are in the folder above, where a node serves Exec.
package recipes
