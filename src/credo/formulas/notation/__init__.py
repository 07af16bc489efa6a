"""The text of a formula, as checked syntax trees and lists of terms."""
