package dev.agentquota.ai;

import static org.assertj.core.api.Assertions.assertThat;

import dev.agentquota.ai.model.ModelSettings;
import java.io.IOException;
import java.lang.reflect.RecordComponent;
import java.nio.charset.StandardCharsets;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import org.springframework.core.io.FileSystemResource;
import org.springframework.mock.env.MockEnvironment;

class ModelSettingsTest {
    @Test
    void metadataNamesSchemaWhoseFieldsAreAllAccepted() throws IOException {
        assertThat(new FileSystemResource("src/main/resources/META-INF/additional-spring-configuration-metadata.json")
                        .getContentAsString(StandardCharsets.UTF_8))
                .contains("java.util.Map<java.lang.String," + ModelSettings.class.getName() + ">");

        MockEnvironment environment = new MockEnvironment();
        Stream.of(ModelSettings.class.getRecordComponents())
                .map(RecordComponent::getName)
                .forEach(field -> environment.setProperty("agent-quota.ai.models.x." + field, "value"));
        assertThat(ModelProperty.readAll(environment))
                .extracting(ModelProperty::field)
                .containsExactlyInAnyOrder("quotas", "pricedas", "alternatives");
    }
}
