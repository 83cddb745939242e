package dev.agentquota.manual;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.assertj.core.api.Assertions.assertThat;

import com.vendor.SearchClient;
import dev.agentquota.KeySettingsSource;
import dev.agentquota.Quotas;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.regex.Pattern;
import java.util.stream.Stream;
import javax.tools.ToolProvider;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.MethodSource;
import org.springframework.boot.actuate.autoconfigure.endpoint.EndpointAutoConfiguration;
import org.springframework.boot.autoconfigure.AutoConfiguration;
import org.springframework.boot.autoconfigure.AutoConfigurations;
import org.springframework.boot.context.annotation.ImportCandidates;
import org.springframework.boot.convert.ApplicationConversionService;
import org.springframework.boot.env.YamlPropertySourceLoader;
import org.springframework.boot.test.context.runner.WebApplicationContextRunner;
import org.springframework.core.env.PropertySource;
import org.springframework.core.io.ByteArrayResource;
import org.springframework.util.ClassUtils;

/** Checks the README and the docs against the code. */
class ManualTest {
    static final Path ROOT = Path.of("../..");

    /** The imports that examples may omit. Each example imports the types of Agent Quota itself. */
    static final String IMPORTS = """
            import static org.junit.jupiter.api.Assertions.*;
            import com.anthropic.client.AnthropicClient;
            import com.anthropic.client.okhttp.AnthropicOkHttpClient;
            import com.openai.client.OpenAIClient;
            import com.openai.client.okhttp.OpenAIOkHttpClient;
            import dev.langchain4j.model.openai.OpenAiChatModel;
            import okhttp3.OkHttpClient;
            import org.springframework.web.client.RestClient;
            import org.springframework.web.reactive.function.client.WebClient;
            import io.lettuce.core.RedisClient;
            import java.io.InputStream;
            import java.io.OutputStream;
            import java.nio.file.Files;
            import java.nio.file.Path;
            import java.math.*;
            import java.time.*;
            import java.util.*;
            import java.util.concurrent.*;
            import java.util.stream.Gatherers;
            import org.springframework.ai.chat.client.ChatClient;
            import org.springframework.context.annotation.Bean;
            import org.springframework.context.annotation.Lazy;
            import org.springframework.beans.factory.annotation.Autowired;
            import org.springframework.beans.factory.annotation.Value;
            import org.springframework.scheduling.annotation.Scheduled;
            import org.springframework.context.event.EventListener;
            import org.springframework.jdbc.core.simple.JdbcClient;
            import org.springframework.mail.*;
            import org.springframework.http.*;
            import org.springframework.scheduling.concurrent.*;
            import org.springframework.security.config.*;
            import org.springframework.security.config.annotation.web.builders.*;
            import org.springframework.security.web.*;
            import org.springframework.stereotype.*;
            import org.springframework.web.bind.annotation.*;
            """;

    record Excerpt(Path page, String text) {
        @Override
        public String toString() {
            return page.getFileName() + ": "
                    + text.lines()
                            .filter(line -> !line.isEmpty() && !line.startsWith("import "))
                            .findFirst()
                            .orElseThrow();
        }
    }

    static Stream<Excerpt> findJavaBlocks() throws IOException {
        return findExcerpts("(?s)```java\n(.*?)```");
    }

    static Stream<Excerpt> findYamlBlocks() throws IOException {
        return findExcerpts("(?s)```yaml\n(.*?)```").filter(block -> block.text.contains("agent-quota:"));
    }

    static Stream<Excerpt> findLinks() throws IOException {
        return findExcerpts("]\\((?!http)([^) ]+)\\)");
    }

    private static Stream<Excerpt> findExcerpts(String pattern) throws IOException {
        try (Stream<Path> docs = Files.walk(ROOT.resolve("docs"))) {
            return Stream.concat(docs, Stream.of(ROOT.resolve("README.md"), ROOT.resolve("CHANGELOG.md")))
                    .filter(page -> page.toString().endsWith(".md"))
                    .flatMap(page -> findMatches(page, pattern).map(text -> new Excerpt(page, text)))
                    .toList()
                    .stream();
        }
    }

    static Stream<String> findMatches(Path page, String pattern) {
        try {
            return Pattern.compile(pattern)
                    .matcher(Files.readString(page))
                    .results()
                    .map(match -> match.group(1));
        } catch (IOException e) {
            throw new UncheckedIOException(e);
        }
    }

    @ParameterizedTest
    @MethodSource("findJavaBlocks")
    void javaBlockCompiles(Excerpt block, @TempDir Path directory) throws IOException {
        String code = block.text.replace("{ ... }", "{ throw new AssertionError(); }");
        String body = code.replaceFirst("\\A(import .*\n+)*", "");
        String imports = IMPORTS + code.substring(0, code.length() - body.length());
        String members = body.startsWith("@") ? body : "void example() throws Exception {" + body + "}";
        Path source = Files.writeString(
                directory.resolve("Example.java"),
                imports + "abstract class Example extends " + ExampleContext.class.getName() + " {" + members + "}");

        ByteArrayOutputStream errors = new ByteArrayOutputStream();
        int status = ToolProvider.getSystemJavaCompiler().run(null, null, errors, "-proc:none", source.toString());

        assertThat(status).as(errors.toString(UTF_8)).isZero();
    }

    @ParameterizedTest
    @MethodSource("findYamlBlocks")
    void yamlBlockStartsApplication(Excerpt block) throws IOException {
        List<PropertySource<?>> properties =
                new YamlPropertySourceLoader().load("example", new ByteArrayResource(block.text.getBytes(UTF_8)));
        Class<?>[] autoConfigurations = ImportCandidates.load(AutoConfiguration.class, null).getCandidates().stream()
                .filter(name -> name.startsWith("dev.agentquota"))
                .map(name -> ClassUtils.resolveClassName(name, null))
                .toArray(Class<?>[]::new);

        new WebApplicationContextRunner()
                .withConfiguration(AutoConfigurations.of(autoConfigurations))
                .withConfiguration(AutoConfigurations.of(EndpointAutoConfiguration.class))
                .withInitializer(
                        context -> context.getEnvironment().setConversionService(new ApplicationConversionService()))
                .withInitializer(
                        context -> properties.forEach(context.getEnvironment().getPropertySources()::addLast))
                // Prevents connections to the Redis hosts in the examples.
                .withPropertyValues("agent-quota.store=local", "SECOND_KEY=test")
                .withBean(SearchClient.class)
                .withBean("plans", KeySettingsSource.class, () -> key -> Map.of())
                .run(context -> assertThat(context).hasSingleBean(Quotas.class));
    }

    @ParameterizedTest
    @MethodSource("findLinks")
    void linkTargetExists(Excerpt link) {
        String[] parts = link.text.split("#", -1);
        Path target = parts[0].isEmpty() ? link.page : link.page.resolveSibling(parts[0]);

        assertThat(target).exists();
        if (parts.length > 1) {
            assertThat(findMatches(target, "(?m)^#+ (.*)").map(ManualTest::toAnchor))
                    .contains(parts[1]);
        }
    }

    private static String toAnchor(String heading) {
        return heading.toLowerCase(Locale.ROOT).replaceAll("[^\\w -]", "").replace(' ', '-');
    }
}
