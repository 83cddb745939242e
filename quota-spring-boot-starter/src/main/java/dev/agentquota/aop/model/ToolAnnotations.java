package dev.agentquota.aop.model;

import java.lang.reflect.Method;
import java.util.List;
import org.jspecify.annotations.Nullable;
import org.springframework.core.annotation.MergedAnnotation;
import org.springframework.core.annotation.MergedAnnotations;
import org.springframework.core.annotation.MergedAnnotations.SearchStrategy;

/** Reads the annotations that declare a method as a tool. They are referenced by name, because each is optional. */
public final class ToolAnnotations {
    private static final List<String> ANNOTATION_TYPES = List.of(
            "org.springframework.ai.tool.annotation.Tool",
            "org.springframework.ai.mcp.annotation.McpTool",
            "dev.langchain4j.agent.tool.Tool");

    private ToolAnnotations() {}

    /** Returns the name of the tool that {@code method} implements, or null if it is not a tool. */
    public static @Nullable String findToolName(Method method) {
        MergedAnnotations annotations = MergedAnnotations.from(method, SearchStrategy.TYPE_HIERARCHY);
        return ANNOTATION_TYPES.stream()
                .map(annotations::get)
                .filter(MergedAnnotation::isPresent)
                .map(annotation -> annotation.getString("name"))
                .map(name -> name.isBlank() ? method.getName() : name)
                .findFirst()
                .orElse(null);
    }
}
