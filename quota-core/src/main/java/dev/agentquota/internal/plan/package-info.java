/**
 * Resolves a request against the caller and the settings, and converts it to a store claim. Internal: it may change in
 * any release.
 */
@NullMarked
package dev.agentquota.internal.plan;

import org.jspecify.annotations.NullMarked;
