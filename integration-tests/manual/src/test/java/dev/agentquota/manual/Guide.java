package dev.agentquota.manual;

import static org.assertj.core.api.Assertions.assertThat;

import java.io.IOException;
import java.net.URL;
import java.net.URLClassLoader;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import javax.tools.ToolProvider;
import org.springframework.boot.builder.SpringApplicationBuilder;
import org.springframework.core.io.DefaultResourceLoader;

/** A page of the manual whose code blocks form one application. */
record Guide(Path page) {
    static Guide of(String fileName) {
        return new Guide(ManualTest.ROOT.resolve("docs").resolve(fileName));
    }

    /** Returns the first capturing group of each match of {@code pattern}. */
    Stream<String> findMatches(String pattern) {
        return ManualTest.findMatches(page, pattern);
    }

    Stream<String> findCodeBlocks(String language) {
        return findMatches("(?s)```" + language + "\n(.*?)```");
    }

    /** Compiles each Java block as one source file that starts with {@code implicitImports}. */
    URLClassLoader compileJavaBlocks(Path directory, String implicitImports) throws IOException {
        List<String> arguments = new ArrayList<>(List.of("-proc:none", "-parameters"));
        for (String block : findCodeBlocks("java").toList()) {
            Path source = directory.resolve("Block" + arguments.size() + ".java");
            arguments.add(Files.writeString(source, implicitImports + block).toString());
        }
        assertThat(ToolProvider.getSystemJavaCompiler().run(null, null, null, arguments.toArray(String[]::new)))
                .isZero();
        return new URLClassLoader(new URL[] {directory.toUri().toURL()}, Guide.class.getClassLoader());
    }

    /** Configures an application on loopback with the page's classes and its first {@code yamlBlockCount} YAML blocks. */
    SpringApplicationBuilder configureApplication(Path directory, ClassLoader classLoader, int yamlBlockCount)
            throws IOException, ClassNotFoundException {
        String yaml = findCodeBlocks("yaml").limit(yamlBlockCount).collect(Collectors.joining("---\n"));
        Path yamlFile = Files.writeString(directory.resolve("guide.yml"), yaml);
        SpringApplicationBuilder builder = new SpringApplicationBuilder()
                .resourceLoader(new DefaultResourceLoader(classLoader))
                .properties("spring.config.location=" + yamlFile.toUri(), "server.address=127.0.0.1", "server.port=0")
                // The default of 1s would start a store outage on a slow machine.
                .properties("agent-quota.jdbc.timeout=10s");
        for (String className : findMatches("(?m)^class (\\w+)").toList()) {
            builder.sources(classLoader.loadClass(className));
        }
        return builder;
    }
}
