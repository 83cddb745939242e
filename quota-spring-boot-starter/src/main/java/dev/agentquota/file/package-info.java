/** The health of the file store. */
@NullMarked
package dev.agentquota.file;

import org.jspecify.annotations.NullMarked;
