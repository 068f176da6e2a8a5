"""From a source to arrays that are ready for any device."""
