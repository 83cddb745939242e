/** Annotations that apply quotas to the methods of Spring beans and identify the caller. */
@NullMarked
package dev.agentquota.annotation;

import org.jspecify.annotations.NullMarked;
