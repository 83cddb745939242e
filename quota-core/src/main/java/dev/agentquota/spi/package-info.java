/**
 * Extension points for the Spring starter and the model adapters. Not for applications: it may change in any release.
 */
@NullMarked
package dev.agentquota.spi;

import org.jspecify.annotations.NullMarked;
