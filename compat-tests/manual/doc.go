// Package manual holds the pages to their word. It runs the commands of the README and the tutorial, compares what they
// print with what the pages show, and follows every link.
//
// In those two pages a block marked sh is run, and a block marked text that follows it is its whole output, in which
// "..." stands for any text. Commands that are only to be read are indented instead.
package manual
