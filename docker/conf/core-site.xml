<?xml version="1.0"?>
<configuration>
  <property><name>fs.defaultFS</name><value>s3a://warehouse</value></property>
  <property><name>fs.s3a.endpoint</name><value>http://store:9000</value></property>
  <property><name>fs.s3a.path.style.access</name><value>true</value></property>
  <property><name>fs.s3a.access.key</name><value>skep</value></property>
  <property><name>fs.s3a.secret.key</name><value>${env.S3_SECRET_KEY}</value></property>
</configuration>
